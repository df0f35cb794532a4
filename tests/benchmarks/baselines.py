"""All policies in one table: `python -m tests.benchmarks.baselines [FOLDER...]`.

Runs `tenure compare` on the default lab, with and without its unallocated jobs, and on each folder
with a cluster.toml and a trace.csv. The referee judges every schedule of a whole trace.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

from tenure.services.simulator.report.tables import side_by_side
from tenure.services.simulator.scoring.summary import Summary
from tests.benchmarks.policy import COSTS, TENURE, timed
from tests.support.policy import referee


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.baselines")
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the results here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, broken = args.keep or Path(scratch), 0
        timed([*TENURE, "workload", root / "lab", "--force"])
        header = ("Trace", *side_by_side([]).header)
        print_rows(header, ["---"] * len(header))
        for folder in (root / "lab", *args.folders):
            summaries = compare(folder.name, folder, root / f"{folder.name}-out")
            broken += sum(broken_rules(folder, root / f"{folder.name}-out" / s) for s in summaries)
        compare("lab, budgeted only", root / "lab", root / "budgeted-out", "--budgeted-only")
    print(f"\nBroken rules: {broken}")
    return bool(broken)


def compare(title, folder, out, *flags):
    """Print a row for each policy, and give their names."""
    inputs = (folder / "cluster.toml", folder / "trace.csv")
    command = [*TENURE, "compare", *inputs, "--out", out, "--json", *COSTS, *flags]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    summaries = msgspec.json.decode(output, type=list[Summary])
    rows = side_by_side(summaries).rows
    print_rows(*(("" if number else title, *row) for number, row in enumerate(rows)))
    return [each.label for each in summaries if (out / each.label).exists()]


def broken_rules(folder, out):
    files = (folder / "cluster.toml", folder / "trace.csv", out / "runs.csv")
    verdict = json.loads(timed([sys.executable, referee.__file__, *files, *COSTS])[0])
    for example in verdict["examples"]:
        print(f"{out}: {example}", file=sys.stderr)
    return verdict["broken_rules"]


def print_rows(*rows):
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)


if __name__ == "__main__":
    sys.exit(main())
