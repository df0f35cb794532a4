import subprocess
import sys
from pathlib import Path


def test_honest_twins_share_the_cluster_and_a_way_gets_a_row():
    command = [sys.executable, "-m", "tests.benchmarks.self_interest", "--only=users", "--days=3"]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    control, way = (line.strip("| ").split(" | ") for line in table.splitlines()[2:])
    gpus = [float(each) for cell in control[1:] for each in cell.split(";")]
    assert len(gpus) == 6 and all(12 < each < 20 for each in gpus)
    assert way[0] == "users" and all(abs(int(cell.split("%")[0])) < 20 for cell in way[2:])
