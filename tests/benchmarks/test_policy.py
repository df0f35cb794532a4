import csv
import subprocess
import sys
from pathlib import Path


def test_the_benchmark_prints_a_column_for_each_case(tmp_path):
    """In so small a lab one seed's figures swing widely with any change, so it takes a mean."""
    flags = ["--hosts=2", "--days=9", "--seeds", "1", "2", "3", f"--keep={tmp_path}"]
    command = [sys.executable, "-m", "tests.benchmarks.policy", *flags]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()]
    figures = {title: cells[:3] for title, *cells in rows}
    assert figures["Broken rules and promises"] == ["0"] * 3
    assert all(0.5 < float(cell) <= 1 for cell in figures["Daily delivery"])
    with (tmp_path / "8h-1/trace.csv").open() as file:
        assert {row["min_runtime"] for row in csv.DictReader(file)} == {"0", "300", "900", "28800"}
