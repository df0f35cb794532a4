"""Each benchmark of growth runs, at a tiny size."""

import subprocess
import sys
from pathlib import Path


def rows_of(benchmark, *flags):
    """Its exit code may say that a target was missed, which at this size means nothing."""
    command = [sys.executable, "-m", f"tests.benchmarks.{benchmark}", *flags]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], text=True, capture_output=True)
    assert "Traceback" not in done.stderr, done.stderr
    return [line[2:-2].split(" | ") for line in done.stdout.splitlines()[2:] if line[:1] == "|"]


def test_restart_compares_two_homes_and_keeps_them(tmp_path):
    rows = rows_of("restart", "--jobs", "20", "200", "--rounds=1", f"--keep={tmp_path}")
    assert len(rows) == 5
    assert all(float(few) > 0 and float(many) > 0 for _, few, many, *_ in rows)
    assert sorted(built.parent.name for built in tmp_path.glob("*/built")) == ["20", "200"]


def test_agents_has_a_row_for_each_crowd():
    rows = rows_of("agents", "--agents", "2", "5", "--launches=1", "--seconds=0.1")
    assert [row[0] for row in rows] == ["0", "2", "5"]


def test_idle_counts_no_step():
    (row,) = rows_of("idle", "--systems=embedded", "--seconds=0.1")
    assert row[:2] == ["embedded", "0"]


def test_step_times_each_size_with_its_backlog_waiting():
    rows = rows_of("step", "--labs", "1", "2", "--backlog=2000", "--warm-up=0.1", "--steps=20")
    assert [row[:2] for row in rows] == [["1,024", "15"], ["2,048", "30"]]
    assert all(int(row[2].replace(",", "")) > 1000 for row in rows)


def test_simulation_grows_the_hosts_and_breaks_no_rule():
    rows = rows_of("simulation", "--hosts=1", "--days=8", "--grow=hosts")
    assert [(row[0], row[4]) for row in rows] == [("1", "0"), ("10", "0")]
