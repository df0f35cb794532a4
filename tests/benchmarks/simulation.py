"""How a simulation's time grows: `python -m tests.benchmarks.simulation`.

Runs `tenure simulate` on a synthetic lab, on one with ten times the days, and on one with ten
times the hosts. Times are the CPU time of the whole command, and the referee judges each result.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tenure.services.simulator.workload import Lab
from tests.benchmarks.policy import TENURE, measure, timed

MOST_OVER_REFEREE, MOST_MB = 15, 500
MOST_GROWTH = {"days": 12, "hosts": 20}


def main(argv=None):
    parser = argparse.ArgumentParser("python -m tests.benchmarks.simulation", description=__doc__)
    parser.add_argument("--hosts", type=int, default=Lab().hosts, help="of the first lab")
    parser.add_argument("--days", type=int, default=Lab().days, help="of the first lab")
    parser.add_argument("--grow", nargs="*", choices=MOST_GROWTH, default=list(MOST_GROWTH))
    args = parser.parse_args(argv)
    size = {"hosts": args.hosts, "days": args.days}
    print("| Hosts | Days | CPU time | Peak memory | Broken rules | Ratio | Target |")
    print("|---" * 7 + "|")
    first = simulate(**size)
    ratio = first["time_over_referee"]
    target = f"{MOST_OVER_REFEREE}, in {MOST_MB} MB"
    show(size, first, f"{ratio:.1f} of the referee's", target)
    missed = ratio > MOST_OVER_REFEREE or first["peak_mb"] > MOST_MB or first["broken_rules"] > 0
    for grown in args.grow:
        larger = size | {grown: 10 * size[grown]}
        result = simulate(**larger)
        ratio = result["cpu_seconds"] / first["cpu_seconds"]
        show(larger, result, f"{ratio:.1f} of the first", MOST_GROWTH[grown])
        missed |= ratio > MOST_GROWTH[grown] or result["broken_rules"] > 0
    return missed


def simulate(hosts, days):
    with tempfile.TemporaryDirectory() as scratch:
        lab = Path(scratch, "lab")
        timed([*TENURE, "workload", lab, "--hosts", hosts, "--days", days])
        return measure(lab, lab / "out")


def show(size, result, ratio, target):
    used = f"{result['cpu_seconds']:.0f} s", f"{result['peak_mb']:.0f} MB"
    cells = f"{size['hosts']:,}", size["days"], *used, result["broken_rules"], ratio, target
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
