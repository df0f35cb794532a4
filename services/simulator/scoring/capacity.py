"""The GPUs that each pool had at each time, and each job's time in each pool."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.units import NEVER, Millis, amount_of
from tenure.services.simulator.schedule import JobRecord, RunRecord, Schedule
from tenure.services.simulator.shares import leaf_shares


class Span(NamedTuple):
    start: Millis
    end: Millis
    gpus: float


class PoolRecord(NamedTuple):
    """`stints` are its jobs. One that moved, or changed its size, is cut where it did.

    `healthy` is its `capacity`, and a span below zero for each host while it was in repair.
    """

    name: str
    shares: dict[str, float]
    capacity: list[Span]
    healthy: list[Span]
    stints: list[JobRecord]


def pools_of(cluster: ClusterFile, schedule: Schedule) -> list[PoolRecord]:
    """In order of name, with those that never had a GPU."""
    capacity, stints = _capacity(cluster, schedule), defaultdict(list)
    pool_of = {host.name: host.pool for host in cluster.hosts}
    pool_of |= {rental.host: rental.pool for rental in schedule.rentals}
    for job in schedule.jobs:
        may_differ = len(capacity) > 1 or job.row.wishes.needs.gpu_memory_mib
        for stint in _stints(job, pool_of) if may_differ else [job]:
            stints[stint.pool if len(capacity) > 1 else min(capacity)].append(stint)
    out = _outages(cluster, schedule)
    return [
        PoolRecord(name, leaf_shares(cluster.config, name), spans, spans + out[name], stints[name])
        for name, spans in sorted(capacity.items())
    ]


def gpu_time_in(spans: Iterable[Span], start: Millis, end: Millis) -> float:
    return sum(span.gpus * max(0, min(span.end, end) - max(span.start, start)) for span in spans)


def most_at_once(spans: list[Span]) -> int:
    changes = sorted(each for s in spans for each in ((s.start, s.gpus), (s.end, -s.gpus)))
    return round(max(accumulate(gpus for _, gpus in changes), default=0))


def _capacity(cluster: ClusterFile, schedule: Schedule) -> dict[str, list[Span]]:
    fixed = Counter({pool.name: 0 for pool in cluster.config.pools if pool.tiers})
    for host in cluster.hosts:
        fixed[host.pool] += host.gpus
    spans = {pool: [Span(-NEVER, NEVER, gpus)] for pool, gpus in fixed.items()}
    for rental in schedule.rentals:
        if rental.joined is not None:
            spans[rental.pool].append(Span(rental.joined, rental.until, rental.tier.host.gpus))
    return spans


def _outages(cluster: ClusterFile, schedule: Schedule) -> dict[str, list[Span]]:
    hosts, spans = {host.name: host for host in cluster.hosts}, defaultdict(list)
    for outage in schedule.outages:
        if outage.empty is not None and outage.back is not None:
            host = hosts[outage.host]
            spans[host.pool].append(Span(outage.empty, outage.back, -host.gpus))
    return spans


def _stints(job: JobRecord, pool_of: dict[str, str]) -> Iterator[JobRecord]:
    """A wait counts with the run that ends it. With no run, a job is in its first choice."""

    def grant(run: RunRecord) -> tuple[str, float]:
        if not run.members:  # A history does not say where it ran.
            return job.pool, job.gpus
        parts = sum(len(member.gpus) * member.gpu_part for member in run.members)
        return pool_of[run.members[0].host], amount_of(parts)

    if not job.runs:
        yield job
    row = job.row
    for (pool, gpus), group in groupby(job.runs, grant):
        runs = list(group)
        ended = job.ended if runs[-1] is job.runs[-1] else runs[-1].end
        yield replace(job, row=row, pool=pool, gpus=gpus, runs=runs, ended=ended)
        row = replace(row, submit=runs[-1].end)
