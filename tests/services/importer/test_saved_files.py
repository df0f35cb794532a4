"""However a dump was saved, it gives the same files, or a message with the line and the cause."""

import csv
import gzip
import io
import re
from datetime import datetime, timedelta, timezone

import pytest

from tenure.schemas.errors import BadInput
from tenure.services.importer.usage_file import UsageRow, read_usage

CET = timezone(timedelta(hours=1))  # the zone that `importer` runs in
CLEAN = """\
JobID|JobName|User|Account|Submit|Start|End|Constraints|AllocTRES|SubmitLine
9|train|u1|vision|2024-03-01T09:00:00|2024-03-01T13:05:00|2024-03-02T00:30:00||gres/gpu=8,node=1|go
10|eval|u2|nlp|2024-03-01T09:00:00|2024-03-02T12:00:00|2024-03-14T08:00:00||cpu=2,gres/gpu=2|go
11|wait|u2|nlp|2024-03-03T09:00:00|None|Unknown|||go
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)


def respelled(spell):
    return re.sub(r"[0-9-]{10}T[0-9:]{8}", lambda t: spell(datetime.fromisoformat(t[0])), CLEAN)


def dated(form):
    return respelled(lambda time: time.strftime(form))


def serial(time):
    return (time - datetime(1899, 12, 30)) / timedelta(days=1)


def as_spreadsheet(**dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(line.split("|") for line in CLEAN.splitlines())
    return text.getvalue()


SAME = {
    "gzip": gzip.compress(CLEAN.encode()),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "latin-1 in a name": CLEAN.replace("eval", "évaluer").encode("latin-1"),
    "commas": as_spreadsheet(),
    "semicolons": as_spreadsheet(delimiter=";") + ";;;;;;;;;\n",
    "tabs": as_spreadsheet(delimiter="\t"),
    "quoted": as_spreadsheet(delimiter="|", quoting=csv.QUOTE_ALL),
    "long delimiter": CLEAN.replace("|", "|#"),
    "parsable": CLEAN.replace("\n", "|\n"),
    "padded": CLEAN.replace("|", " | "),
    "letter case": HEADER.upper().replace("JOBID", "Job ID") + "".join(ROWS),
    "titles and blanks": "Jobs, March\n\n" + CLEAN.replace("\n", "\n\n"),
    "unsorted": HEADER + "".join(reversed(ROWS)),
    "a column twice": re.sub(r"(?m)^(\w+\|)", r"\1\1", CLEAN),
    "twice": CLEAN + CLEAN,
    "delimiter in cells": CLEAN.replace("|train", "|a|b").replace("||cpu", "|h100|a100|cpu"),
    "line break in a name": CLEAN.replace("eval", "ev\n\nal"),
    "both in a command": CLEAN.replace("|go", '|"go ||\n stop | tee'),
    "unix times": respelled(lambda time: f"{time.replace(tzinfo=CET).timestamp():.0f}"),
    "exponents": respelled(lambda time: f"{time.replace(tzinfo=CET).timestamp():.9E}"),
    "thousands": respelled(lambda time: f"{time.replace(tzinfo=CET).timestamp():,.0f}"),
    "serial dates": respelled(lambda time: f"{serial(time):.5f}"),
    "serial dates with commas": respelled(lambda time: f"{serial(time):.9f}".replace(".", ",")),
    "a total": CLEAN + "Total||||5127000000|5127000000|5127000009||gres/gpu=10|\n",
    "a title that names columns": "Jobs by User, Account, Partition\n" + CLEAN,
    "zones": dated("%Y-%m-%dT%H:%M:%S+0100"),
    "utc": respelled(lambda time: f"{time - CET.utcoffset(None):%Y-%m-%d %H:%M:%S} UTC"),
    "year first": dated("%Y/%m/%d %H:%M"),
    "dots": dated("%d.%m.%Y %H:%M:%S"),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%-m/%-d/%y %-I:%M %p"),
    "month's name": dated("%d-%b-%Y %H:%M:%S"),
    "ctime": dated("%a %b %e %H:%M:%S %Y"),
}
AMBIGUOUS = dated("%d/%m/%Y %H:%M").replace("14/03", "04/03")
REFUSED = {
    "empty": ("", "there is no header"),
    "no header": ("".join(ROWS), "sacct --allusers"),
    "spaces and empty cells": (CLEAN.replace("|", "   "), "line 2: the row has 9 words"),
    "serial days": (respelled(lambda time: f"{serial(time):.0f}"), "with no time of day"),
    "no submit": (CLEAN.replace("Submit|", "Other|"), "line 1: the header lacks Submit"),
    "two users": (CLEAN.replace("JobName", "User"), "line 2: the two columns called user disagree"),
    "no jobs": (HEADER, "there is no job to import"),
    "ambiguous date": (
        AMBIGUOUS,
        "line 2: the date 01/03/2024 may start with its day or its month",
    ),
    "no time of day": (dated("%Y-%m-%d"), "line 2: Submit is '2024-03-01'"),
    "rounded time": (respelled(lambda _: "1.71E+09"), "line 2: Submit is '1.71E+09'"),
    "bad count": (CLEAN.replace("gpu=2", "gpu=two"), "line 3: gres/gpu is 'two'"),
    "cut row": (CLEAN + "12|x|u1|nlp|2024-03-0", "line 5: the row has 5 cells and the header 10"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "damaged or cut short"),
    "not text": (b"PK\x03\x04\0\0", "is not UTF-8 text"),
}


@pytest.mark.parametrize("form", SAME)
def test_it_gives_the_same_files(importer, form):
    importer("sacct", CLEAN)
    clean = importer.files()
    importer("sacct", SAME[form])
    assert importer.files() == clean


@pytest.mark.parametrize("form", REFUSED)
def test_it_is_refused_with_the_cause(importer, form):
    content, message = REFUSED[form]
    assert message in importer.refusal("sacct", content)
    assert not importer.out.exists()


def test_serial_dates_that_were_rounded_are_noted(importer):
    [note] = importer("sacct", respelled(lambda time: f"{serial(time):.2f}"))["notes"]
    assert "may be off by 432 seconds" in note


def test_beside_serial_dates_a_duration_is_a_part_of_a_day(importer):
    rows = "JobID;User;Submit;Start;Elapsed;Timelimit;NCPUS\n1 001;u;45352,5;45352,5;0,25;{};1\n"
    importer("sacct", rows.format("6,94444E-03"))
    assert importer.files()["trace.csv"].splitlines()[1] == "1001,0,u,u,1,21600,600,"
    as_hours = rows.format("").replace("45352,5", "2024-03-01T12:00")
    assert "Elapsed is '0,25'" in importer.refusal("sacct", as_hours)


def test_ids_and_counts_may_have_marks_for_thousands(importer):
    rows = ["JobID|User|Submit|Start|ElapsedRaw|NCPUS"]
    cells = ("1,001|u", "7,200"), ("1.002|u", "7.200"), ("1 003|u", "7.200E+03"), ("1.104|", "9")
    rows += [f"{job}|1700000000|1700000000|{elapsed}|1" for job, elapsed in cells]
    importer("sacct", "\n".join(rows))
    assert importer.column("duration") == {"1001": "7200", "1002": "7200", "1003": "7200"}
    for doubtful in "7.000", "7.2e+03":
        assert f"is '{doubtful}'" in importer.refusal(
            "sacct", rows[0] + f"\n{rows[1]}".replace("7,200", doubtful)
        )


def test_a_flag_settles_an_ambiguous_date(importer):
    importer("sacct", AMBIGUOUS, "--dates", "dmy")
    assert importer.column("duration")["10"] == str(44 * 3600)


def test_an_accent_is_the_same_however_it_is_stored(importer):
    importer("sacct", CLEAN.replace("vision", "vid\xe9o").replace("nlp", "vide\u0301o"))
    assert importer.cluster()["budgets"] == {"vid\xe9o": 100}


def test_one_bad_row_in_many_is_counted_with_its_line(importer):
    rows = [f"{job}{ROWS[0]}" for job in range(1, 40)]
    imported = importer("sacct", HEADER + ROWS[1].replace("03-02T", "03-32T") + "".join(rows))
    [skipped] = imported["skipped"]
    assert (imported["jobs"], skipped["count"]) == (39, 1)
    assert skipped["first"].startswith("line 2: Start is '2024-03-32T12:00:00'")


def test_usage_is_read_as_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "usage.csv"
    path.write_text("\ufeffUser;Budget;Hours ago;GPU hours\r\nu1;a/b;3;1,5\r\n", encoding="utf-8")
    assert read_usage(path) == [UsageRow("a/b", "u1", 3, 1.5)]
    path.write_text("budget,user,hours_ago,gpu_hours\na,u1,0.5,1\n")
    with pytest.raises(BadInput, match=r"line 2: hours_ago is 0\.5"):
        read_usage(path)
