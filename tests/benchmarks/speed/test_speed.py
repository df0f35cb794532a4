import json
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.speed.table import ROWS, compared, markdown


def test_every_row_is_measured():
    flags = ["--systems=embedded", "--scale=0.005", "--json"]
    command = [sys.executable, "-m", "tests.benchmarks.speed", *flags]
    results = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3]))
    assert list(results) == list(ROWS)
    assert all(results[row]["embedded"]["figure"] > 0 for row in ROWS if "memory" not in row)


def test_a_rate_must_be_above_its_target_and_a_time_below():
    figures = {"slurm": {"array": 50, "handover": 40}, "embedded": {"array": 100, "handover": 10}}
    *_, array, handover = markdown(compared(figures)).splitlines()
    assert array.endswith("| 50.0 a second | 100 a second, 2.00x (at least 3x: **missed**) |")
    assert handover.endswith("| 40.0 ms | 10.0 ms, 0.25x (at most 0.5x: met) |")
