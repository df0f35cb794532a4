"""The reference's lists of job options are made from the declarations. `--rewrite` writes them."""

import re

import pytest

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


TABLE = HEADER + "".join(map(row, OPTIONS.values()))
COLUMNS = ", ".join(f"`{option.column}`" for option in OPTIONS.values() if option.column)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        pytest.param(rf"{re.escape(HEADER)}(?:\|.*\n)*", TABLE, id="options"),
        pytest.param(r"(?m)(?<=^\| ).*(?= \| Optional: \[job options)", COLUMNS, id="columns"),
    ],
)
def test_the_reference_is_as_declared(request, pattern, expected):
    path = PAGES["reference.md"].path
    found = re.search(pattern, text := path.read_text())
    if request.config.getoption("--rewrite"):
        path.write_text(text[: found.start()] + expected + text[found.end() :])
    else:
        assert found[0] == expected, "Run ./test tests/docs/test_job_options.py --rewrite"
