"""`tenure report` and the client's call, on a live cluster."""

import csv
from datetime import timedelta

HOSTILE = '=HYPERLINK(1),"x'


def test_the_table_json_and_csv_tell_the_same(two_hosts):
    job = two_hosts.client.submit(["true"], gpus=8, budget="vision", user=HOSTILE)
    assert job.wait().state == "succeeded"
    table = two_hosts.tenure("report", "1h").stdout
    for words in ("100.0% healthy", "100.0% delivered", "unmeasured", "0 of 1 run", "1-8 GPUs"):
        assert words in table
    (row,) = two_hosts.json("report", "--by", "user")["rows"]
    assert (row["name"], row["runs"]) == (HOSTILE, 1)
    sheet = two_hosts.tenure("report", "--by", "user", "--csv").stdout
    first, total = csv.DictReader(sheet.splitlines())
    assert (first["user"], total["user"]) == (f"'{HOSTILE}", "")
    assert float(first["held_gpu_hours"]) == row["held_gpu_hours"]
    series = two_hosts.tenure("report", "--budget", "vision", "--interval", "1h", "--csv").stdout
    assert list(csv.DictReader(series.splitlines()))[-1]["availability"] == "1.0"
    report = two_hosts.client.report(since=timedelta(hours=1), by="pool")
    assert [row.name for row in report.rows] == ["default"]


def test_mistakes_are_named(two_hosts):
    for words, arguments in {
        "is not a period": ["lately"],
        "Keep one": ["today", "--since", "2h"],
        "is not a time": ["--until", "soon"],
        "Add --csv or --json": ["--interval", "1h"],
    }.items():
        assert words in two_hosts.refusal("report", *arguments)
