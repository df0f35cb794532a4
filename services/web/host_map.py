"""Lays out hosts by pool and tier, and says of each GPU who holds it and how safely."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.hosts import Condition, HostState
from tenure.schemas.http.hosts import HostView
from tenure.schemas.jobs import Member
from tenure.schemas.units import Millis
from tenure.schemas.wording import natural_key


class GpuState(StrEnum):
    """A GPU that several jobs share has the first that is true of any."""

    PROTECTED = "protected"
    PREEMPTIBLE = "preemptible"
    UNALLOCATED = "unallocated"
    STOPPING = "stopping"
    AVOIDED = "avoided"
    FREE = "free"
    OUT = "out"


_RANKS = {use: rank for rank, use in enumerate(GpuState)}


class GpuCell(NamedTuple):
    index: int  # type: ignore[assignment]
    use: GpuState
    jobs: list[Job]
    reserved_for: list[Job]
    shared: float | None  # the part that is in use


class HostTile(NamedTuple):
    host: HostView
    gpus: list[GpuCell]

    @property
    def caption(self) -> str:
        """Its GPUs in words, for those who hear the page."""
        counts = Counter(
            f"{gpu.use} for {gpu.jobs[0].budget}" if gpu.jobs else gpu.use for gpu in self.gpus
        )
        return ", ".join(f"{count} {what}" for what, count in counts.items())


def needs_attention(host: HostView) -> bool:
    is_ordinary = host.state is HostState.READY and host.condition is Condition.WELL
    return not is_ordinary or bool(host.reason)


def tile_of(cluster: Cluster, host: HostView, now: Millis) -> HostTile:
    holders = _by_gpu(host, ((job, job.running.members) for job in cluster.running_on(host.name)))
    claims = _by_gpu(host, ((job, job.reserved.members) for job in cluster.reserved_on(host.name)))

    def gpu(index: int) -> GpuCell:
        jobs = sorted(holders[index], key=lambda job: _RANKS[use_by(job, now)])
        use = use_by(jobs[0], now) if jobs else _vacant(host, index)
        return GpuCell(index, use, jobs, claims[index], host.shared_gpus.get(index))

    return HostTile(host, [gpu(index) for index in range(host.gpus)])


def by_pool_and_tier(tiles: Iterable[HostTile]) -> dict[str, dict[str | None, list[HostTile]]]:
    groups: dict[str, dict[str | None, list[HostTile]]] = {}
    for tile in sorted(tiles, key=lambda tile: natural_key(tile.host.name)):
        groups.setdefault(tile.host.pool, {}).setdefault(tile.host.tier, []).append(tile)
    return groups


def use_by(job: Job, now: Millis) -> GpuState:
    if job.running.notice is not None:
        return GpuState.STOPPING
    if job.yields:
        return GpuState.UNALLOCATED
    return GpuState.PROTECTED if now < job.running.protected_until else GpuState.PREEMPTIBLE


def _vacant(host: HostView, index: int) -> GpuState:
    if index in host.avoided_gpus:
        return GpuState.AVOIDED
    return GpuState.FREE if host.state is HostState.READY else GpuState.OUT


def _by_gpu(
    host: HostView, places: Iterable[tuple[Job, tuple[Member, ...]]]
) -> dict[int, list[Job]]:
    jobs = defaultdict(list)
    for job, members in places:
        for index in next(member.gpus for member in members if member.host == host.name):
            jobs[index].append(job)
    return jobs
