"""Admits a trace's jobs for a baseline, which sees only whole GPUs in one pool of fixed hosts.

The core's own rules admit them, so that every policy is judged on the same jobs.
"""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas import events as e
from tenure.schemas.config.cluster import Budget
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.decisions import Admit, Refuse
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.jobs import JobRequest
from tenure.schemas.options.option import EMPTY_REQUEST
from tenure.schemas.units import amount_of
from tenure.services.policy.core import decide
from tenure.services.policy.handlers.admission import admit as admit_job
from tenure.services.simulator.schedule import RefusedJob, ScheduledJob
from tenure.services.simulator.trace import OPTION_COLUMNS, TraceJob, option_cells


def as_one_pool(cluster: ClusterFile) -> ClusterFile:
    budgets = tuple(Budget(budget.name, budget.weight) for budget in cluster.config.budgets)
    hosts = tuple(replace(host, pool=DEFAULT_POOL) for host in cluster.hosts)
    # The one pool allows the most that any does, so that it refuses no job that the core takes.
    config = cluster.config
    grace = max([config.policy.grace, *(pool.grace or 0 for pool in config.pools)])
    policy = replace(config.policy, max_min_runtime=config.longest_min_runtime(), grace=grace)
    return ClusterFile(replace(config, budgets=budgets, policy=policy, pools=()), hosts)


def ignored_settings(cluster: ClusterFile, trace: Sequence[TraceJob]) -> Iterator[str]:
    """What the files ask for that a baseline cannot honour."""
    config = cluster.config
    has_rules = any(
        pool.weights or pool.by_request or config.policy_in(pool.name) != config.policy
        for pool in config.pools
    )
    if has_rules or len({host.pool for host in cluster.hosts}) > 1:
        yield "pools"
    if any(pool.tiers for pool in config.pools):
        yield "tiers"
    if any(budget.caps for budget in config.budgets):
        yield "caps"
    if any(budget.order for budget in config.budgets):
        yield "queue orders"
    used = {name for options in {row.options for row in trace} for name in option_cells(options)}
    yield from (f"the column {name}" for name in OPTION_COLUMNS if name in used)


def admit(cluster: ClusterFile, trace: Sequence[TraceJob]) -> Iterator[ScheduledJob | RefusedJob]:
    """Admit or refuse each row, as if nothing else were queued."""
    admission = _Admission(cluster)
    for number, row in enumerate(trace, 1):
        if isinstance(decision := admission.decide(row), str):
            yield RefusedJob(row.name, decision)
        else:
            gpus = amount_of(decision.request.gpus * decision.gpu_part)
            yield ScheduledJob(row, number, gpus, row.duration)


def admit_for_baseline(
    cluster: ClusterFile, trace: Sequence[TraceJob]
) -> Iterator[ScheduledJob | RefusedJob]:
    """A job takes whole GPUs, and must also fit without its options and without any tier."""
    in_one_pool = _Admission(as_one_pool(cluster))
    has_tiers = any(pool.tiers for pool in cluster.config.pools)
    for job in admit(cluster, trace):
        if isinstance(job, ScheduledJob):
            job.gpus = math.ceil(job.row.gpus)
            if has_tiers or job.row.options is not EMPTY_REQUEST:
                why = in_one_pool.decide(replace(job.row, options=EMPTY_REQUEST))
                if isinstance(why, str):
                    why = f"a baseline knows no tiers or needs, and so {why}"
                    job = RefusedJob(job.row.name, why)
        yield job


class _Admission:
    """An empty cluster, on which the core is asked about each different request once."""

    def __init__(self, cluster_file: ClusterFile) -> None:
        self._cluster, self._decisions = Cluster(), dict[JobRequest, Admit | Refuse]()
        events: list[e.Event] = [e.ConfigChanged(cluster_file.config, "the simulator")]
        events += map(e.HostJoined, cluster_file.hosts)
        while events:
            events = events[len(decide(self._cluster, 0, events).answers) :]

    def decide(self, row: TraceJob) -> Admit | str:
        """The admission, or the reason for refusing the job."""
        if fault := row.find_fault():
            return fault
        if (decision := self._decisions.get(request := row.request())) is None:
            decision = self._decisions[request] = admit_job(self._cluster, 0, request)
        return decision if isinstance(decision, Admit) else decision.reason
