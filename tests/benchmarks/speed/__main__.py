"""Tenure beside a real, tuned Slurm, by the same workloads on the same machine.

    python -m tests.benchmarks.speed [--systems slurm embedded] [--measures launch] [--json]

Tenure has its default configuration, so it answers a submission only once that is committed.
Times are medians. Only ratios within one run mean anything.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing

from tests.benchmarks.speed import measures, table
from tests.benchmarks.speed.measures import MEASURES
from tests.benchmarks.speed.schedulers import SYSTEMS
from tests.support.network import Network

SCHEDULERS_VARIABLES = ("SLURM_", "SBATCH_", "SQUEUE_", "SRUN_")


def figures_of(system, scale, names):
    """Taken by another process, which joins Slurm on its network so that no command has to."""
    command = [sys.executable, "-m", measures.__name__, system, str(scale), *names]
    env = {k: v for k, v in os.environ.items() if not k.startswith(SCHEDULERS_VARIABLES)}
    with ExitStack() as stack:
        if system == "slurm":
            command[:0] = stack.enter_context(closing(Network())).head.as_root
        return json.loads(subprocess.check_output(command, env=env))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if not args.scale > 0:
        parser.error("--scale must be above 0")

    figures = {system: figures_of(system, args.scale, args.measures) for system in args.systems}
    results = table.compared(figures)
    if args.json:
        print(json.dumps(results, indent=2))
    else:
        print(table.markdown(results))
        print(f"\n{os.cpu_count()} CPUs, with a 5-minute load average of {os.getloadavg()[1]:.1f}.")


if __name__ == "__main__":
    main()
