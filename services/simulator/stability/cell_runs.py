"""Runs one policy on one seed of a cell, and measures the result.

The study's own four policies run on the fast model. Any other runs on simulated hosts.
"""

import math
import sys
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tenure.projections.accounting.flow_balance import FEWEST_JOBS
from tenure.schemas.config.cluster import Config, Policy
from tenure.schemas.config.host_tables import DEFAULT_CPUS
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import HOUR, MINUTE, Millis
from tenure.services.simulator.baselines.simulation import EstimateError, simulate_baseline
from tenure.services.simulator.engine.simulation import OnProgress, StopSimulation, simulate
from tenure.services.simulator.parallel import Simulation, run_all
from tenure.services.simulator.progress import Progress
from tenure.services.simulator.schedule import Costs
from tenure.services.simulator.scoring.starvation import WARM_UP
from tenure.services.simulator.stability.cell import GPUS_PER_HOST, HOSTS, Cell, CellJobs, draw
from tenure.services.simulator.stability.model import MODEL_POLICIES, Ends, deadline, simulate_model
from tenure.services.simulator.trace import TraceJob
from tenure.services.simulator.trial import TENURE

MOST_PRESENT, MOST_PRESENT_WHEN_LONGER = 6_000, 40_000  # A run gives up past this many jobs.
MEAN_DURATION = HOUR
MIN_RUNTIME = 15 * MINUTE
CLUSTER = ClusterFile(
    Config(policy=Policy(debug_lane=False)),
    tuple(HostSpec(f"host-{n}", GPUS_PER_HOST, DEFAULT_CPUS) for n in range(1, HOSTS + 1)),
)


class CellRun(NamedTuple):
    policy: str
    cell: Cell
    seed: int
    horizon: int = 1  # how many times the cell's jobs

    @property
    def jobs(self) -> int:
        return self.horizon * self.cell.jobs


class CellFigures(NamedTuple):
    """JCT is the mean job completion time, from arrival, of the jobs that completed."""

    complete: bool  # False if the run gave up
    jct: float | None
    jct_by_width: dict[int, float]
    balance_by_width: dict[int, float]  # the part that had completed by the last arrival


def run_in_parallel(runs: Sequence[CellRun], processes: int | None) -> list[CellFigures]:
    progress, ended = Progress(sum(run.jobs for run in runs), sys.stderr), dict[int, int]()
    gaps = [run.cell.mean_gap() for run in runs]

    def report(number: int, jobs: int | None) -> None:
        ended[number] = runs[number].jobs if jobs is None else jobs
        hours = sum(count * gaps[each] for each, count in ended.items())
        progress.update(sum(ended.values()), round(hours * HOUR))

    simulations = [Simulation(run.policy, partial(run_cell, run)) for run in runs]
    with progress:
        return run_all(simulations, processes, report)


def run_cell(run: CellRun, on_progress: OnProgress = lambda jobs, time: None) -> CellFigures:
    jobs, cost = draw(run.cell, run.seed, run.horizon), run.cell.restart_cost
    most = MOST_PRESENT if run.horizon == 1 else MOST_PRESENT_WHEN_LONGER
    if run.policy in MODEL_POLICIES:
        return measure(jobs, simulate_model(jobs, MODEL_POLICIES[run.policy], cost, most))
    return measure(jobs, simulate_on_hosts(run.policy, jobs, cost, most, on_progress))


def measure(jobs: CellJobs, all_ends: Ends) -> CellFigures:
    first = int(WARM_UP * len(all_ends))
    arrivals, widths, ends = (np.array(x[first:]) for x in (jobs.arrivals, jobs.widths, all_ends))
    times, done = ends - arrivals, np.isfinite(ends)
    classes = {int(width): widths == width for width in np.unique(widths)}
    return CellFigures(
        complete=bool(np.isfinite(all_ends).all()),
        jct=float(times[done].mean()) if done.any() else None,
        jct_by_width={
            width: float(times[among & done].mean())
            for width, among in classes.items()
            if done[among].any()
        },
        balance_by_width={
            width: float((ends[among] <= arrivals[-1]).mean())
            for width, among in classes.items()
            if among.sum() >= FEWEST_JOBS
        },
    )


def simulate_on_hosts(
    policy: str, jobs: CellJobs, restart_cost: float, most_present: int, on_progress: OnProgress
) -> Ends:
    """It gives up at the first report of progress after the fast model would have."""
    ends, give_up_at = [math.inf] * len(jobs.arrivals), deadline(jobs)

    def watch(ended: int, elapsed: Millis) -> None:
        on_progress(ended, elapsed)
        now = jobs.arrivals[0] + elapsed / MEAN_DURATION
        if bisect_right(jobs.arrivals, now) - ended > most_present or now > give_up_at:
            raise StopSimulation

    trace, costs = as_trace(jobs), Costs(restart_cost=_millis(restart_cost))
    if policy == TENURE:
        schedule = simulate(CLUSTER, trace, costs, watch)
    else:
        schedule = simulate_baseline(policy, CLUSTER, trace, costs, EstimateError(), watch)
    for job in schedule.jobs:
        if job.ended is not None:
            ends[int(job.row.name)] = job.ended / MEAN_DURATION
    return ends


def as_trace(jobs: CellJobs) -> list[TraceJob]:
    """One user in one budget."""
    (budget,) = CLUSTER.config.leaves()
    rows = enumerate(zip(jobs.arrivals, jobs.widths, jobs.durations, strict=True))
    return [
        TraceJob(str(job), _millis(arrival), budget, "user", width, _millis(work), MIN_RUNTIME)
        for job, (arrival, width, work) in rows
    ]


def _millis(time: float) -> Millis:
    return math.ceil(time * MEAN_DURATION)
