"""Dumps as people paste them from a terminal or keep them in other tools, and their doubts."""

import re

import pytest

CLEAN = """\
JobID|JobName|User|Account|Submit|Start|End|Timelimit|AllocTRES
41|prétrain v2|u1|vision|1714636800|1714637400|1714680000|1-00:00:00|cpu=32,gres/gpu=16,node=2
41.batch|batch||vision|1714637400|1714637400|1714680000||cpu=16,gres/gpu=8,node=1
42_7|sum|u2|nlp|1714640400|1714640405|1714641605|00:30:00|cpu=4,gres/gpu=1,node=1
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
COLUMNS = HEADER.strip().replace("|", ",")
WIDTHS = (-12, 14, 9, 10, 19, 19, 19, 10, 40)  # A negative one is aligned to the left.


def aligned(text, widths=WIDTHS):
    """As sacct prints it by default: padded or cut by bytes, with dashes under the header."""

    def fitted(cell, width):
        data, size = cell.encode(), abs(width)
        data = data if len(data) <= size else data[: size - 1] + b"+"
        return (data.ljust(size) if width < 0 else data.rjust(size)).decode() + " "

    header, *rows = (line.split("|") for line in text.splitlines())
    rows = header, ["-" * abs(width) for width in widths], *rows
    return "".join("".join(map(fitted, row, widths)) + "\n" for row in rows)


def pasted(prompt, table):
    return f"{prompt} sacct -a -P -o {COLUMNS}\n{table}{prompt} "


NO_SPACES = aligned(CLEAN.replace(" v2", "")).splitlines(keepends=True)
SAME = {
    "a prompt": pasted("[u1@head ~]$", CLEAN),
    "two commands": 2 * pasted("(base) u1@head:~/runs$", CLEAN),
    "a fence of code": f"```\n{pasted('%', CLEAN)}\n```\n",
    "a command of several lines": f"$ sacct -P \\\n  --format \\\n  {COLUMNS}\n{CLEAN}",
    "a variable": f"export SACCT_FORMAT={COLUMNS}\nsacct: error: slow reply\n{CLEAN}",
    "fixed widths": aligned(CLEAN),
    "fixed widths with a prompt": pasted("bash-5.1#", aligned(CLEAN)),
    "fixed widths from a web page": aligned(CLEAN).replace(" ", "\xa0"),
    "fixed widths twice": aligned(CLEAN) + aligned(CLEAN),
    "fixed widths, trimmed": aligned(CLEAN).replace(" \n", "\r\n"),
    "fixed widths with no dashes": "".join([NO_SPACES[0], *NO_SPACES[2:]]),
    "a cut that loses nothing": aligned(re.sub("node=.", r"\g<0>,pages=" + 30 * "9", CLEAN)),
}
SAME_WITH_COLUMNS = {
    "no header": ("".join(ROWS), COLUMNS),
    "no header, with a prompt": (pasted("$", "".join(ROWS)), COLUMNS.replace("User", "user%20")),
    "no header, with fixed widths": ("".join(NO_SPACES[2:]), COLUMNS),
    "no header, with commas": ("".join(ROWS).replace("|", ","), COLUMNS),
    "a header too": (CLEAN, COLUMNS),
    "other names": (
        CLEAN.replace("JobID|JobName|User|Account", "id|Account|who|Project name"),
        "JobID=id,User=who,Account=Project name",
    ),
}


@pytest.mark.parametrize("form", [*SAME, *SAME_WITH_COLUMNS])
def test_it_gives_the_same_files_and_no_doubt(importer, form):
    importer("sacct", CLEAN)
    clean = importer.files()
    assert importer.column("gpus") == {"41": "16", "42_7": "1"}
    content, columns = SAME_WITH_COLUMNS.get(form) or (SAME[form], None)
    imported = importer("sacct", content, *(("--columns", columns) if columns else ()))
    assert (importer.files(), imported["notes"]) == (clean, [])


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (pasted("$", "".join(ROWS)), (), "List them in order"),
        ("".join(ROWS), ("--columns", "JobID,A,B,C,D,Start,End,E,AllocTRES"), "lacks Submit"),
        ("".join(ROWS), ("--columns", COLUMNS.replace("JobName,", "")), "line 1: the row has 9"),
        (CLEAN, ("--columns", "Account=project"), "--columns names 'project'"),
        (CLEAN, ("--columns", "Account=1"), "give only names"),
        (aligned(CLEAN, (*WIDTHS[:-1], 18)), (), "'cpu=32,gres/gpu=1+', which sacct cut short"),
        (aligned(CLEAN.replace("42_7", "42000000_1234")), (), "JobID is '42000000_12+'"),
    ],
)
def test_it_is_refused_with_the_cause(importer, content, flags, message):
    assert message in importer.refusal("sacct", content, *flags)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN.replace("User", "UID"), "no User column, so every job's owner is 'unknown'"),
        (CLEAN.replace("u2", ""), "User is empty in 1 of the rows"),
        (CLEAN.replace("nlp", "Vision"), "budgets 'Vision' and 'vision' differ only by case"),
        (CLEAN.replace("u2", "U1"), "users 'U1' and 'u1' differ only by case"),
        (aligned(CLEAN.replace("nlp", "language-models")), "may count as one: 'language-+'"),
        (CLEAN.removesuffix(",node=1\n"), "may be cut short inside 'cpu=4,gres/gpu=1'"),
    ],
)
def test_a_doubt_is_noted(importer, content, note):
    assert note in importer.output("sacct", content)
