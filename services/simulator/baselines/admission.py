"""Admits a trace by the core's own rules, so that every policy is judged on the same jobs."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

from tenure.projections.folds.cluster import Cluster
from tenure.schemas import events as e
from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.decisions import Admit
from tenure.schemas.jobs import JobRequest
from tenure.schemas.units import Millis
from tenure.services.policy.admission import judge
from tenure.services.policy.core import decide
from tenure.services.simulator.schedule import JobRecord, Refused
from tenure.services.simulator.trace import TraceJob


def admit(cluster_file: ClusterFile, trace: Sequence[TraceJob]) -> Iterator[JobRecord | Refused]:
    """An answer for each row. A fraction of a GPU takes a whole one."""
    cluster = _empty_cluster(cluster_file)

    @cache
    def objection(user: str, budget: str, gpus: float, min_runtime: Millis) -> str | None:
        whole = math.ceil(gpus)
        if gpus > 1 and gpus != whole:
            return f"{gpus:g} GPUs is over one and not whole. Ask for {whole}."
        request = JobRequest(user, gpus=whole, budget=budget, min_runtime=min_runtime)
        answer = judge(cluster, request)
        return None if isinstance(answer, Admit) else answer.reason

    for number, row in enumerate(trace, 1):
        if reason := objection(row.user, row.budget, row.gpus, row.min_runtime):
            yield Refused(row.name, reason)
        else:
            yield JobRecord(row, number, math.ceil(row.gpus), row.duration)


def _empty_cluster(cluster_file: ClusterFile) -> Cluster:
    cluster = Cluster()
    events: list[e.Event] = [e.ConfigChanged(cluster_file.config, "the simulator")]
    events += map(e.HostJoined, cluster_file.hosts)
    while events:
        events = events[len(decide(cluster, 0, events).answers) :]
    return cluster
