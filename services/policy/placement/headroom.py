"""The debug lane's headroom: a few GPUs that are kept free, with a pair of them on one host."""

from itertools import islice

from tenure.projections.state.allocations import Mask
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import SlotIndex, Slots
from tenure.schemas.config.cluster import ROOT
from tenure.services.policy import tuning
from tenure.services.policy.pool_snapshot import PoolSnapshot


def is_left(snapshot: PoolSnapshot, job: Job, slots: Slots, taken: Mask) -> bool:
    """Whether enough headroom is left if an ordinary job takes these slots of one host.

    A budgeted job may use up to half of it, so long as preempting unallocated runs restores it.
    """
    pool, headroom, taken = snapshot.pool, snapshot.headroom, taken & ~slots.reserved_mask
    if not headroom:
        return True
    if not job.min_runtime:
        return _leaves(pool.free, slots, taken, headroom) and not _is_freeing_pair(snapshot, slots)
    half = (headroom + 1) // 2
    return _leaves(pool.free, slots, taken, half) and _leaves(pool.spare, slots, taken, headroom)


def next_victim(snapshot: PoolSnapshot) -> Job | None:
    """The unallocated run to preempt next, if the headroom is short."""
    pool, pair = snapshot.pool, min(snapshot.headroom, tuning.DEBUG_GPUS)
    free = pool.free.unreserved
    has_pair = bool(free.hosts_from(pair))
    if not pool.running[ROOT] or (free.total >= snapshot.headroom and has_pair):
        return None
    coming = _coming_free(snapshot)

    def soon_free(slots: Slots) -> int:
        return (slots.free & ~slots.reserved_mask).bit_count() + coming.get(slots, 0)

    short = snapshot.headroom - free.total - sum(coming.values())
    has_pair = has_pair or any(soon_free(slots) >= pair for slots in coming)
    if short <= 0 and has_pair:
        return None
    unallocated, ranked = pool.running[ROOT], []
    hosts = map(pool.numbered.__getitem__, pool.spare.unreserved.at_least(1 if has_pair else pair))
    with_unallocated = (s for s in hosts if s.spare != s.free and not s.reserved_mask)
    for slots in islice(with_unallocated, tuning.HOSTS_SEARCHED_FOR_HEADROOM):
        for id in slots.running.keys() & unallocated.keys():
            job, spare = unallocated[id], slots.spare
            if slots.running[id].mask & spare and len(job.running.members) == 1:
                makes_pair = has_pair or soon_free(slots) + job.width >= pair
                ranked.append((not makes_pair, job.width < short, job.width, spare.bit_count(), id))
    return unallocated[min(ranked)[-1]] if ranked else None


def _is_freeing_pair(snapshot: PoolSnapshot, slots: Slots) -> bool:
    """Whether no host has a free pair, and this one may once its stopping runs are gone.

    A run that took one GPU of that pair would be preempted for it at once, again and again.
    """
    pair = min(snapshot.headroom, tuning.DEBUG_GPUS)
    if snapshot.pool.free.unreserved.hosts_from(pair):
        return False
    return any(each.job.running.notice is not None for each in slots.running.values())


def _coming_free(snapshot: PoolSnapshot) -> dict[Slots, int]:
    coming: dict[Slots, int] = {}
    for job in snapshot.pool.stopping.values():
        for member in (each for each in job.running.members if each.gpus):
            slots = snapshot.pool.hosts[member.host]
            mask = slots.running[job.id].mask & slots.spare & ~slots.reserved_mask
            if mask and slots.ready:
                coming[slots] = coming.get(slots, 0) + mask.bit_count()
    return coming


def _leaves(index: SlotIndex, slots: Slots, taken: Mask, least: int) -> bool:
    here = index.on(slots) & ~slots.reserved_mask
    lost, pair = (here & taken).bit_count(), min(least, tuning.DEBUG_GPUS)
    if not lost:
        return True
    if index.unreserved.total - lost < least:
        return False
    breaks_pair = here.bit_count() >= pair > here.bit_count() - lost
    return not breaks_pair or index.unreserved.hosts_from(pair) != 1 << slots.number
