"""Each benchmark of growth runs, at a tiny size."""

import subprocess
import sys
from pathlib import Path


def rows_of(benchmark, *flags):
    command = [sys.executable, "-m", f"tests.benchmarks.{benchmark}", *flags]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    return [line[2:-2].split(" | ") for line in table.splitlines()[2:-2]]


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
