"""How good the schedule is: `python -m tests.benchmarks.policy`.

Runs `tenure simulate` on synthetic labs, or on a folder of your own, and has the referee judge
each result. A column is the mean over the seeds, but for broken rules, which are added up.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tenure.services.simulator.workload import HOUR, MINUTE, Lab
from tests.benchmarks.policy_table import table
from tests.support.policy import referee

COSTS = ("--stop-delay", "30", "--restart-cost", "120")
CASES = {"default": "Default lab", "8h": "Minimum runtimes of 8 h", "load2": "Load 2"}
TENURE = (sys.executable, "-m", "tenure.services.cli")


def main():
    args = parse_flags()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.parallel) as pool:
        root, columns = args.keep or Path(scratch), {}
        for number, folder in enumerate(args.folder, 1):
            columns[str(folder)] = [pool.submit(measure, folder, root / f"folder-{number}")]
        for case in args.case or ([] if args.folder else CASES):
            columns[CASES[case]] = [
                pool.submit(measure_lab, case, seed, args, root / f"{case}-{seed}")
                for seed in args.seeds
            ]
        results = {title: [run.result() for run in runs] for title, runs in columns.items()}
    print(json.dumps(results) if args.json else table(results))
    return any(result["broken_rules"] for column in results.values() for result in column)


def parse_flags():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.policy", description=__doc__)
    add = parser.add_argument
    add("--case", nargs="+", choices=CASES, help="default: all, or none with --folder")
    add("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5, 6], metavar="SEED")
    add("--folder", nargs="+", type=Path, default=[], help="with cluster.toml and trace.csv")
    add("--hosts", type=int, default=Lab().hosts)
    add("--days", type=int, default=Lab().days, help="of which the first 7 are the warm-up")
    add("--parallel", type=int, default=1, metavar="N", help="simulations at once")
    add("--keep", type=Path, metavar="DIR", help="keep the labs and their schedules here")
    add("--json", action="store_true", help="print every figure of every seed")
    return parser.parse_args()


def measure_lab(case, seed, args, folder):
    folder.mkdir(parents=True, exist_ok=True)
    # In a process of its own, since a child's peak memory starts at its parent's.
    flags = ["--hosts", args.hosts, "--days", args.days, "--seed", seed]
    load = 2 if case == "load2" else Lab().load
    timed([*TENURE, "workload", folder, *flags, "--load", load, "--force"])
    if case == "8h":
        lengthen_min_runtimes(folder / "trace.csv")
    return measure(folder, folder / "out")


def lengthen_min_runtimes(trace):
    """Everyone asks for the most protection, but for debug jobs and unallocated ones."""
    before = trace.rename(trace.with_suffix(".before"))
    with before.open(newline="") as source, trace.open("w", newline="") as target:
        rows = csv.DictReader(source)
        out = csv.DictWriter(target, rows.fieldnames, lineterminator="\n")
        out.writeheader()
        for row in rows:
            gpus, min_runtime = int(row["gpus"]), int(row["min_runtime"])
            debug = gpus <= 2 and min_runtime <= 15 * MINUTE
            out.writerow(row if debug or not min_runtime else row | {"min_runtime": 8 * HOUR})
    before.unlink()


def measure(folder, out):
    inputs = (folder / "cluster.toml", folder / "trace.csv")
    _, simulation = timed([*TENURE, "simulate", *inputs, "--out", out, *COSTS])
    verdict, judging = timed([sys.executable, referee.__file__, *inputs, out / "runs.csv", *COSTS])
    result = json.loads(verdict)
    for remark in filter(None, (*result["examples"], result.get("note"))):
        print(f"{folder}: {remark}", file=sys.stderr)
    print(f"{folder}: simulated in {cpu_seconds(simulation):.1f} s", file=sys.stderr)
    return result | {
        "cpu_seconds": cpu_seconds(simulation),
        "time_over_referee": cpu_seconds(simulation) / cpu_seconds(judging),
        "peak_mb": simulation.ru_maxrss / 1024,
    }


def timed(command):
    """A command's output and what it used. With no output it has failed."""
    with tempfile.TemporaryFile("w+") as errors:
        words = list(map(str, command))
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors) as process:
            output = process.stdout.read()
            _, _, usage = os.wait4(process.pid, 0)
        if not output:
            errors.seek(0)
            sys.exit(errors.read())
    return output, usage


def cpu_seconds(usage):
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    sys.exit(main())
