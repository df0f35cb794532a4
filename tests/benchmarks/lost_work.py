"""What jobs with no checkpoints cost: `python -m tests.benchmarks.lost_work`.

It simulates synthetic labs in which 30% of the jobs save nothing, with and without suspending.
"""

import argparse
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

COLUMNS = (
    ("Promises broken", "{:g}", lambda s: s["promises_broken"]),
    ("Stuck", "{:g}", lambda s: len(s["stuck"])),
    ("Held", "{:.2%}", lambda s: len(s["held"]) / s["jobs"]),
    ("Goodput", "{:.3f}", lambda s: s["goodput"]),
    ("Daily delivery", "{:.3f}", lambda s: s["daily_delivery"]),
    ("GPU time lost", "{:.1%}", lambda s: s["gpu_hours"]["lost"] / s["gpu_hours"]["held"]),
)


def main():
    args = parse_flags()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.parallel) as pool:
        root = args.keep or Path(scratch)
        labs = {
            title: {
                seed: pool.submit(measure_lab, root / f"{title} {seed}", seed, args, flags)
                for seed in args.seeds
            }
            for title, flags in CASES.items()
        }
        print(table(labs))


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
    size = "--hosts", args.hosts, "--days", args.days
    timed([*TENURE, "workload", folder, *size, "--seed", seed, "--force"])
    files = folder / "cluster.toml", folder / "trace.csv", "--out", folder / "out"
    summary, _ = timed([*TENURE, "simulate", *files, *COSTS, *flags, "--json"])
    return json.loads(summary)


def table(cases):
    """`cases` has the future of a summary, by title and then by seed."""
    titles, forms, figures = zip(*COLUMNS, strict=True)
    rows = [["Lab", "Seed", *titles], ["---"] * (2 + len(titles))]
    for title, runs in cases.items():
        by_seed = {str(seed): [f(run.result()) for f in figures] for seed, run in runs.items()}
        by_seed["mean"] = list(map(mean, zip(*by_seed.values(), strict=True)))
        rows += ([title, seed, *map(str.format, forms, each)] for seed, each in by_seed.items())
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    main()
