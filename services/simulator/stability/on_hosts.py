"""Plays a cell on hosts, as `tenure simulate` would: through the real core, or a baseline."""

import math
from bisect import bisect_right

from tenure.schemas.cluster_file import DEFAULT_CPUS, ClusterFile
from tenure.schemas.config import Config, Policy
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import HOUR, MINUTE, Millis
from tenure.services.simulator.baselines.estimates import EstimateError
from tenure.services.simulator.baselines.play import simulate_baseline
from tenure.services.simulator.engine import GiveUp, OnProgress, simulate
from tenure.services.simulator.schedule import Costs, Schedule
from tenure.services.simulator.stability.cell import GPUS_PER_HOST, HOSTS, Jobs
from tenure.services.simulator.stability.model import Ends, deadline
from tenure.services.simulator.trace import TraceJob
from tenure.services.simulator.trial import TENURE

MEAN_DURATION = HOUR
MIN_RUNTIME = 15 * MINUTE
CLUSTER = ClusterFile(
    Config(policy=Policy(debug_lane=False)),
    tuple(HostSpec(f"host-{n}", GPUS_PER_HOST, DEFAULT_CPUS) for n in range(1, HOSTS + 1)),
)


def play(
    policy: str, jobs: Jobs, restart_cost: float, most_present: int, on_progress: OnProgress
) -> Ends:
    """It gives up at the first report of progress after the lean model would have."""
    ends, last_chance = [math.inf] * len(jobs.arrivals), deadline(jobs)

    def watch(ended: int, elapsed: Millis) -> None:
        on_progress(ended, elapsed)
        now = jobs.arrivals[0] + elapsed / MEAN_DURATION
        if bisect_right(jobs.arrivals, now) - ended > most_present or now > last_chance:
            raise GiveUp

    for job in schedule_of(policy, jobs, restart_cost, watch).jobs:
        if job.ended is not None:
            ends[int(job.row.name)] = job.ended / MEAN_DURATION
    return ends


def schedule_of(policy: str, jobs: Jobs, restart_cost: float, watch: OnProgress) -> Schedule:
    trace, costs = as_trace(jobs), Costs(restart_cost=_millis(restart_cost))
    if policy == TENURE:
        return simulate(CLUSTER, trace, costs, watch)
    return simulate_baseline(policy, CLUSTER, trace, costs, EstimateError(), watch)


def as_trace(jobs: Jobs) -> list[TraceJob]:
    """One user in one budget."""
    (budget,) = CLUSTER.config.leaves()
    rows = enumerate(zip(jobs.arrivals, jobs.widths, jobs.durations, strict=True))
    return [
        TraceJob(str(job), _millis(arrival), budget, "user", width, _millis(work), MIN_RUNTIME)
        for job, (arrival, width, work) in rows
    ]


def _millis(time: float) -> Millis:
    return math.ceil(time * MEAN_DURATION)
