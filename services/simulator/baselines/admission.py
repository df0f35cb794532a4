"""Admits a trace by the core's own rules, so that every policy is judged on the same jobs."""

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
from tenure.schemas.units import amount_of
from tenure.services.policy.core import decide
from tenure.services.policy.handlers.admission import admit as admit_job
from tenure.services.simulator.schedule import JobRecord, RefusedJob
from tenure.services.simulator.trace import TraceJob
from tenure.services.simulator.wishes import COLUMNS, NO_WISHES, cells_of


def admit(cluster: ClusterFile, trace: Sequence[TraceJob]) -> Iterator[JobRecord | RefusedJob]:
    """An answer for each row, as if nothing else were queued."""
    door = _Door(cluster)
    for number, row in enumerate(trace, 1):
        if isinstance(answer := door.admit_job(row), str):
            yield RefusedJob(row.name, answer)
        else:
            gpus = amount_of(answer.request.gpus * answer.gpu_part)
            yield JobRecord(row, number, gpus, row.duration)


def admit_whole(
    cluster: ClusterFile, trace: Sequence[TraceJob]
) -> Iterator[JobRecord | RefusedJob]:
    """For a baseline. A job takes whole GPUs, and must also fit without its wishes or a tier."""
    door = _Door(as_one_pool(cluster))
    is_plain = not any(pool.tiers for pool in cluster.config.pools)
    for job in admit(cluster, trace):
        if isinstance(job, JobRecord):
            job.gpus, fits = math.ceil(job.row.gpus), is_plain and job.row.wishes is NO_WISHES
            if not fits and isinstance(
                why := door.admit_job(replace(job.row, wishes=NO_WISHES)), str
            ):
                job = RefusedJob(job.row.name, f"a baseline knows no tiers or needs, and so {why}")
        yield job


class _Door:
    def __init__(self, cluster_file: ClusterFile) -> None:
        self._cluster, self._answers = Cluster(), dict[JobRequest, Admit | Refuse]()
        events: list[e.Event] = [e.ConfigChanged(cluster_file.config, "the simulator")]
        events += map(e.HostJoined, cluster_file.hosts)
        while events:
            events = events[len(decide(self._cluster, 0, events).answers) :]

    def admit_job(self, row: TraceJob) -> Admit | str:
        if fault := row.find_fault():
            return fault
        if (answer := self._answers.get(request := row.request())) is None:
            answer = self._answers[request] = admit_job(self._cluster, request)
        return answer if isinstance(answer, Admit) else answer.reason


# MERGED: The cluster as a baseline sees it, one pool of fixed hosts, and what it thereby ignores.


def as_one_pool(cluster: ClusterFile) -> ClusterFile:
    budgets = tuple(Budget(budget.name, budget.weight) for budget in cluster.config.budgets)
    hosts = tuple(replace(host, pool=DEFAULT_POOL) for host in cluster.hosts)
    return ClusterFile(replace(cluster.config, budgets=budgets, pools=()), hosts)


def ignored(cluster: ClusterFile, trace: Sequence[TraceJob]) -> Iterator[str]:
    config = cluster.config
    has_rules = any(pool.weights or pool.by_request for pool in config.pools)
    if has_rules or len({host.pool for host in cluster.hosts}) > 1:
        yield "pools"
    if any(pool.tiers for pool in config.pools):
        yield "tiers"
    if any(budget.caps for budget in config.budgets):
        yield "caps"
    if any(budget.order for budget in config.budgets):
        yield "queue orders"
    used = {name for wishes in {row.wishes for row in trace} for name in cells_of(wishes)}
    yield from (f"the column {name}" for name in COLUMNS if name in used)
