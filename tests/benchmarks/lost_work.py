"""What jobs with no checkpoints cost: `python -m tests.benchmarks.lost_work`.

The first table is of synthetic labs in which 30% of the jobs save nothing, with and without
suspending. The second is of two equal budgets that submit the same jobs, more than fit. All of
those jobs save on the signal, and one budget may hide that, in order to be spared.
"""

import argparse
import csv
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

from tests.benchmarks.policy import COSTS, TENURE, timed

LOSING = ("--lose-work", "30%")
# The times that are reported for CRIU's CUDA plugin, with 56 GB of GPU memory.
SUSPENDING = (*LOSING, "--suspend", "--dump-time", "150", "--restore-time", "60")
CASES = {"Nothing suspended": LOSING, "Suspending": SUSPENDING}
TWINS = {"Honest": "signal", "Pretends not to save": "undeclared"}
TWIN_LOAD = 1.5

LAB_COLUMNS = (
    ("Promises broken", "{:g}", lambda s: s["promises_broken"]),
    ("Stuck", "{:g}", lambda s: len(s["stuck"])),
    ("Held", "{:.2%}", lambda s: len(s["held"]) / s["jobs"]),
    ("Goodput", "{:.3f}", lambda s: s["goodput"]),
    ("Daily delivery", "{:.3f}", lambda s: s["daily_delivery"]),
    ("GPU time lost", "{:.1%}", lambda s: s["gpu_hours"]["lost"] / s["gpu_hours"]["held"]),
)
TWIN_COLUMNS = (
    ("Its GPU time over its twin's", "{:+.1%}", lambda s: held(s, "b") / held(s, "a") - 1),
    ("Its daily delivery", "{:.3f}", lambda s: budget(s, "b")["daily_delivery"]),
    ("Its twin's", "{:.3f}", lambda s: budget(s, "a")["daily_delivery"]),
)


def main():
    args = parse_flags()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.parallel) as pool:
        root = args.keep or Path(scratch)

        def start(measure, cases):
            return {
                title: {
                    seed: pool.submit(measure, root / f"{title} {seed}", seed, args, case)
                    for seed in args.seeds
                }
                for title, case in cases.items()
            }

        labs, twins = start(measure_lab, CASES), start(measure_twins, TWINS)
        print(table("Lab", LAB_COLUMNS, labs), end="\n\n", flush=True)
        print(table("One of two twins", TWIN_COLUMNS, twins))


def parse_flags():
    prog = "python -m tests.benchmarks.lost_work"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    add = parser.add_argument
    add("--seeds", nargs="+", type=int, default=[1, 2, 3], metavar="SEED")
    add("--hosts", type=int, default=32)
    add("--days", type=int, default=21, help="of which the first 7 are the warm-up")
    add("--parallel", type=int, default=1, metavar="N", help="simulations at once")
    add("--keep", type=Path, metavar="DIR", help="keep the labs and their schedules here")
    return parser.parse_args()


def measure_lab(folder, seed, args, flags):
    write_workload(folder, "--hosts", args.hosts, "--days", args.days, "--seed", seed)
    return simulate(folder, *flags)


def measure_twins(folder, seed, args, keeps_work):
    """Each submits the budgeted jobs of a lab of half the size. They take turns to be first."""
    half = max(1, args.hosts // 2)
    write_workload(
        folder, "--hosts", half, "--days", args.days, "--seed", seed, "--load", TWIN_LOAD
    )
    with (folder / "trace.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if int(row["min_runtime"])]
    with (folder / "trace.csv").open("w", newline="") as file:
        out = csv.DictWriter(file, [*rows[0], "keeps_work"])
        out.writeheader()
        for number, row in enumerate(rows):
            for name in "ab" if number % 2 else "ba":
                own = {"job": name + row["job"], "budget": name, "user": name + row["user"]}
                out.writerow(row | own | {"keeps_work": keeps_work if name == "b" else "signal"})
    hosts = f'[[hosts]]\nname = "h"\ncount = {2 * half}\ngpus = 8\n'
    (folder / "cluster.toml").write_text(f"{hosts}[budgets]\na = 1\nb = 1\n")
    return simulate(folder)


def write_workload(folder, *flags):
    timed([*TENURE, "workload", folder, *flags, "--force"])


def simulate(folder, *flags):
    files = folder / "cluster.toml", folder / "trace.csv", "--out", folder / "out"
    summary, _ = timed([*TENURE, "simulate", *files, *COSTS, *flags, "--json"])
    return json.loads(summary)


def budget(summary, name):
    return next(each for each in summary["budgets"] if each["name"] == name)


def held(summary, name):
    return budget(summary, name)["held_gpu_hours"]


def table(subject, columns, cases):
    """`cases` has the future of a summary, by title and then by seed."""
    titles, forms, figures = zip(*columns, strict=True)
    rows = [[subject, "Seed", *titles], ["---"] * (2 + len(titles))]
    for title, runs in cases.items():
        by_seed = {str(seed): [f(run.result()) for f in figures] for seed, run in runs.items()}
        by_seed["mean"] = list(map(mean, zip(*by_seed.values(), strict=True)))
        rows += ([title, seed, *map(str.format, forms, each)] for seed, each in by_seed.items())
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    main()
