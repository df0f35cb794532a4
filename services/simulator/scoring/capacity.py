"""The period that is scored, and the GPUs that each pool had and each job held over time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY, HOUR, NEVER, SECOND, Millis, amount_of, seconds
from tenure.services.simulator.schedule import Schedule, ScheduledJob, ScheduledRun
from tenure.services.simulator.shares import leaf_shares

WARM_UP = 7 * DAY
MOST_INTERVALS = 240
ROUNDING = 1e-6  # A sum of GPUs below this is only floating-point error.


class ScoredPeriod(Frozen, frozen=True):
    start: Millis
    end: Millis
    description: str

    @property
    def length(self) -> Millis:
        return self.end - self.start


class GpuSpan(NamedTuple):
    start: Millis
    end: Millis
    gpus: float


class PoolRecord(NamedTuple):
    """A pool's GPUs over time, and the jobs that ran in it.

    `healthy` is its `capacity` plus a negative span for each host while it was in repair.
    `segments` are its jobs; one that moved between pools, or changed its size, is split where it
    did so.
    """

    name: str
    shares: dict[str, float]
    capacity: list[GpuSpan]
    healthy: list[GpuSpan]
    segments: list[ScheduledJob]


class Timeline(Frozen, frozen=True):
    """The mean fraction of the healthy GPUs that each kind of job held in each `interval`."""

    interval: float
    budgeted: list[float]
    unallocated: list[float]


def scored_period(jobs: list[ScheduledJob]) -> ScoredPeriod:
    """Leave out the warm-up and the time after the last submission, if that leaves a day."""
    first = jobs[0].row.submit if jobs else 0
    last = jobs[-1].row.submit if jobs else 0
    zero = 0 if abs(first) < WARM_UP else first  # Unix times count from the first submission.
    last_budgeted = max((job.row.submit for job in jobs if job.row.min_runtime), default=first)
    for start, description in (
        (zero + WARM_UP, "from the end of a 7-day warm-up to the last submission"),
        (first, "from the first submission to the last, with no warm-up"),
    ):
        if last - start >= DAY and last_budgeted >= start:
            return ScoredPeriod(start, last - (last - start) % HOUR, description)
    end = max((job.ended for job in jobs if job.ended is not None), default=last)
    description = "from the first submission to the last job's end, with no warm-up"
    return ScoredPeriod(first, max(end, last, first + SECOND), description)


def scored_jobs(jobs: list[ScheduledJob], period: ScoredPeriod) -> list[ScheduledJob]:
    """The jobs whose waits count: budgeted, and submitted after the warm-up."""
    return [job for job in jobs if job.row.min_runtime and job.row.submit >= period.start]


def pools_of(cluster: ClusterFile, schedule: Schedule) -> list[PoolRecord]:
    """The pools in order of name, including those that never had a GPU."""
    capacity, segments = _capacity(cluster, schedule), defaultdict(list)
    pool_of = {host.name: host.pool for host in cluster.hosts}
    pool_of |= {rental.host: rental.pool for rental in schedule.rentals}
    for job in schedule.jobs:
        may_differ = len(capacity) > 1 or job.row.options.needs.gpu_memory_mib
        for segment in _segments(job, pool_of) if may_differ else [job]:
            segments[segment.pool if len(capacity) > 1 else min(capacity)].append(segment)
    config, out = cluster.config, _outages(cluster, schedule)
    return [
        PoolRecord(name, leaf_shares(config, name), spans, spans + out[name], segments[name])
        for name, spans in sorted(capacity.items())
    ]


def gpu_time_in(spans: Iterable[GpuSpan], start: Millis, end: Millis) -> float:
    return sum(span.gpus * max(0, min(span.end, end) - max(span.start, start)) for span in spans)


def most_at_once(spans: list[GpuSpan]) -> int:
    return round(peak_of(spans))


def peak_of(spans: list[GpuSpan]) -> float:
    changes = sorted(each for s in spans for each in ((s.start, s.gpus), (s.end, -s.gpus)))
    return max(accumulate(gpus for _, gpus in changes), default=0)


def timeline(jobs: list[ScheduledJob], capacity: list[GpuSpan], period: ScoredPeriod) -> Timeline:
    """Occupancy through the scored period, in few enough intervals to draw."""
    interval = -(-period.length // MOST_INTERVALS)
    if interval > HOUR:
        interval += -interval % HOUR
    offered = list(_means(capacity, period, interval))

    def occupancy(jobs: Iterable[ScheduledJob]) -> list[float]:
        held = ((run.start, run.end, job.gpus) for job in jobs for run in job.runs)
        pairs = zip(_means(held, period, interval), offered, strict=True)
        return [abs(round(gpus / most, 3)) if most > ROUNDING else 0.0 for gpus, most in pairs]

    return Timeline(
        interval=seconds(interval),
        budgeted=occupancy(job for job in jobs if job.row.min_runtime),
        unallocated=occupancy(job for job in jobs if not job.row.min_runtime),
    )


def _capacity(cluster: ClusterFile, schedule: Schedule) -> dict[str, list[GpuSpan]]:
    fixed = Counter({pool.name: 0 for pool in cluster.config.pools if pool.tiers})
    for host in cluster.hosts:
        fixed[host.pool] += host.gpus
    spans = {pool: [GpuSpan(-NEVER, NEVER, gpus)] for pool, gpus in fixed.items()}
    for rental in schedule.rentals:
        if rental.joined is not None:
            spans[rental.pool].append(GpuSpan(rental.joined, rental.until, rental.tier.host.gpus))
    return spans


def _outages(cluster: ClusterFile, schedule: Schedule) -> dict[str, list[GpuSpan]]:
    hosts, spans = {host.name: host for host in cluster.hosts}, defaultdict(list)
    for outage in schedule.outages:
        if outage.empty is not None and outage.back is not None:
            host = hosts[outage.host]
            spans[host.pool].append(GpuSpan(outage.empty, outage.back, -host.gpus))
    return spans


def _segments(job: ScheduledJob, pool_of: dict[str, str]) -> Iterator[ScheduledJob]:
    """A wait counts with the run that follows it. A job with no run counts in its first pool."""

    def grant(run: ScheduledRun) -> tuple[str, float]:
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


def _means(
    spans: Iterable[tuple[Millis, Millis, float]], period: ScoredPeriod, interval: Millis
) -> Iterable[float]:
    """The mean GPUs in each interval. A start or an end counts in part for its own interval."""
    changes = [0.0] * (-(-period.length // interval) + 1)
    for start, end, size in spans:
        for time, gpus in ((start, size), (end, -size)):
            if time < period.end:
                index, into = divmod(max(0, time - period.start), interval)
                before = into / min(interval, period.length - index * interval)
                changes[index] += gpus * (1 - before)
                changes[index + 1] += gpus * before
    return accumulate(changes[:-1])
