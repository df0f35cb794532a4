"""The reference's table of job options is made from their declarations. `--rewrite` writes it."""

import re

from tenure.schemas.options.declarations import CHANGEABLE, FLAGS, OPTIONS
from tests.docs.manual import PAGES

HEADER = "| Flag | Keyword | Meaning | `change` | Column |\n|---|---|---|---|---|\n"


def row(option):
    flag = f"`--{option.flag} {option.metavar}".strip() + "`" if option.name in FLAGS else ""
    meaning = option.help[0].upper() + option.help[1:]
    if option.requires:
        meaning += ". It needs " + " or ".join(f"`{name}`" for name in option.requires)
    changes = "yes" if option.name in CHANGEABLE else ""
    cells = (flag, f"`{option.name}`", meaning, changes, option.column and f"`{option.column}`")
    return (
        "|" + "|".join(f" {cell} ".replace("|", r"\|") if cell else " " for cell in cells) + "|\n"
    )


def test_the_table_is_as_declared(request):
    path, table = PAGES["reference.md"].path, HEADER + "".join(map(row, OPTIONS.values()))
    (written,) = re.findall(rf"{re.escape(HEADER)}(?:\|.*\n)*", text := path.read_text())
    if request.config.getoption("--rewrite"):
        path.write_text(text.replace(written, table))
    else:
        assert written == table, "Run ./test tests/docs/test_job_options.py --rewrite"
