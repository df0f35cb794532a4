"""The manual's list of Slurm's flags is made from their table. `--rewrite` writes it."""

from tenure.services.slurm.options import flags
from tenure.services.slurm.submitting.flag_table import ALL, TABLE, Treatment
from tests.docs.manual import PAGES


def line(row):
    names = " ".join(f"`--{flag.name}`" for flag in flags(row.specs))
    only = "" if row.commands == ALL else ", ".join(f"`{name}`" for name in row.commands.split())
    text = row.text[0].upper() + row.text[1:]
    if row.unless:
        text += f". With `{row.unless.split()[0]}` it is taken quietly"
    return f"| {names} |{f' {only} ' if only else ' '}| {text.replace('|', chr(92) + '|')} |\n"


def section(treatment, rows):
    column = "Gives" if treatment is Treatment.HONOURED else "Why"
    heading = f"\n## {treatment}\n\n| Flags | Only for | {column} |\n|---|---|---|\n"
    return heading + "".join(map(line, rows))


def test_the_list_is_as_the_table_has_it(request):
    path = PAGES["slurm-flags.md"].path
    expected = path.read_text().partition("\n## ")[0] + "".join(map(section, TABLE, TABLE.values()))
    if request.config.getoption("--rewrite"):
        path.write_text(expected)
    assert path.read_text() == expected, "Run ./test tests/docs/test_slurm_flags.py --rewrite"
