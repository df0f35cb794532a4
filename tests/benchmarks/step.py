"""How a step of the core grows with the cluster: `python -m tests.benchmarks.step`.

One synthetic lab has 1,024 GPUs and 15 budgets. Ten of them side by side, from ten seeds, share
10,240 GPUs among 150 budgets. Each lab starts with a backlog of 10,000 of its own later jobs. After
a warm-up, in which protections begin to end, every call of the core is timed by its CPU time.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from random import Random
from unittest.mock import patch

import numpy
from msgspec.structs import replace

from tenure.schemas.config.cluster import Policy
from tenure.schemas.config.reading import read_cluster_file
from tenure.schemas.units import HOUR, MINUTE, SECOND
from tenure.services.policy.core import decide
from tenure.services.policy.queue.debug_lane import is_debug_job
from tenure.services.simulator.engine import simulation
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.workload import GPUS_PER_HOST, PROGRAMMES, Lab, lab_trace

COSTS = Costs(stop_delay=30 * SECOND, restart_cost=2 * MINUTE)
MOST_GROWTH = 3


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.step", description=__doc__)
    add = parser.add_argument
    add("--labs", nargs="+", type=int, default=[1, 10], help="the sizes to compare")
    add("--backlog", type=int, default=10_000, help="jobs in each lab")
    add("--warm-up", type=float, default=9, metavar="HOURS")
    add("--steps", type=int, default=20_000, help="to time at each size")
    args = parser.parse_args()
    print("| GPUs | Budgets | Fewest queued | Mean | p50 | p99 | p99.9 | Longest |")
    print("|---" * 8 + "|")
    p99s = []
    for labs in args.labs:
        spent, queued = time_steps(labs, args.backlog, round(args.warm_up * HOUR), args.steps)
        figures = [numpy.mean(spent), *numpy.percentile(spent, [50, 99, 99.9, 100])]
        sizes = labs * Lab().capacity, labs * sum(len(t) for _, t in PROGRAMMES.values()), queued
        cells = [f"{size:,}" for size in sizes] + [f"{each * 1000:.2f} ms" for each in figures]
        print(f"| {' | '.join(cells)} |", flush=True)
        p99s.append(figures[2])
    print(f"\nAt p99 a step takes {p99s[-1] / p99s[0]:.1f} times as long; the target is 3.")
    return bool(p99s[-1] > MOST_GROWTH * p99s[0])


def time_steps(labs, backlog, warm_up, steps):
    """The seconds of each step, and the fewest jobs that waited meanwhile."""
    spent, queued = [], []

    def timed(cluster, now, events):
        if len(spent) == steps:
            raise simulation.StopSimulation
        before = time.thread_time()
        verdict = decide(cluster, now, events)
        if now >= warm_up:
            spent.append(time.thread_time() - before)
            queued.append(cluster.waiting.total())
        return verdict

    trace = [job for lab in range(labs) for job in jobs_of(lab, backlog)]
    with patch.object(simulation, "decide", timed):
        simulation.simulate(cluster_of(labs), sorted(trace, key=lambda job: job.submit), COSTS)
    return spent, min(queued)


def jobs_of(lab, backlog):
    """A week of its arrivals. The backlog is drawn from the rest, but for the debug lane's jobs."""
    trace = [
        replace(job, name=f"{lab}{job.name}", budget=f"{lab}{job.budget}", user=f"{lab}{job.user}")
        for job in lab_trace(Lab(seed=lab + 1))
    ]
    week = [job for job in trace if job.submit < 7 * 24 * HOUR]
    later = [job for job in trace[len(week) :] if not is_debug(job)]
    waiting = Random(lab).sample(later, backlog * 6 // 5)  # Some start before the timing ends.
    return [replace(job, submit=0, patience=None) for job in waiting] + week


def is_debug(job):
    return is_debug_job(Policy(), job.gpus, job.min_runtime)


def cluster_of(labs):
    lines = ["[[hosts]]", 'name = "h100"', f"count = {labs * Lab().hosts}"]
    lines += [f"gpus = {GPUS_PER_HOST}", "[budgets]"]
    for lab in range(labs):
        for programme, (percent, teams) in PROGRAMMES.items():
            lines.append(f'"{lab}{programme}" = {percent}')
            lines += [f'"{lab}{programme}/{team}" = {weight}' for team, weight in teams.items()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.toml")
        path.write_text("\n".join(lines))
        return read_cluster_file(path)


if __name__ == "__main__":
    sys.exit(main())
