"""Lays out hosts by pool and tier, with each GPU's jobs and whether they can be preempted."""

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
    """A GPU that several jobs share gets the first of these that applies to any of them."""

    PROTECTED = "protected"
    PREEMPTIBLE = "preemptible"
    UNALLOCATED = "unallocated"
    STOPPING = "stopping"
    AVOIDED = "avoided"
    FREE = "free"
    OUT = "out"


_RANKS = {state: rank for rank, state in enumerate(GpuState)}


class GpuCell(NamedTuple):
    index: int  # type: ignore[assignment]
    state: GpuState
    jobs: list[Job]
    reserved_for: list[Job]
    shared: float | None  # The fraction in use, if it is shared.


class HostTile(NamedTuple):
    host: HostView
    gpus: list[GpuCell]

    @property
    def caption(self) -> str:
        """Its GPUs in words, for screen readers."""
        counts = Counter(
            f"{gpu.state} for {gpu.jobs[0].budget}" if gpu.jobs else gpu.state for gpu in self.gpus
        )
        return ", ".join(f"{count} {what}" for what, count in counts.items())


def needs_attention(host: HostView) -> bool:
    is_normal = host.state is HostState.READY and host.condition is Condition.WELL
    return not is_normal or bool(host.reason)


def tile_of(cluster: Cluster, host: HostView, now: Millis) -> HostTile:
    running = _by_gpu(host, ((job, job.running.members) for job in cluster.running_on(host.name)))
    reserved = _by_gpu(
        host, ((job, job.reserved.members) for job in cluster.reserved_on(host.name))
    )

    def gpu(index: int) -> GpuCell:
        jobs = sorted(running[index], key=lambda job: _RANKS[_state_of(job, now)])
        state = _state_of(jobs[0], now) if jobs else _empty_state(host, index)
        return GpuCell(index, state, jobs, reserved[index], host.shared_gpus.get(index))

    return HostTile(host, [gpu(index) for index in range(host.gpus)])


def by_pool_and_tier(tiles: Iterable[HostTile]) -> dict[str, dict[str | None, list[HostTile]]]:
    groups: dict[str, dict[str | None, list[HostTile]]] = {}
    for tile in sorted(tiles, key=lambda tile: natural_key(tile.host.name)):
        groups.setdefault(tile.host.pool, {}).setdefault(tile.host.tier, []).append(tile)
    return groups


def _state_of(job: Job, now: Millis) -> GpuState:
    if job.running.notice is not None:
        return GpuState.STOPPING
    if job.yields:
        return GpuState.UNALLOCATED
    return GpuState.PROTECTED if now < job.running.protected_until else GpuState.PREEMPTIBLE


def _empty_state(host: HostView, index: int) -> GpuState:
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
