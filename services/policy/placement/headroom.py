"""The room that the debug lane keeps free: a few GPUs, with a pair of them on one host."""

from itertools import islice

from tenure.projections.state.allocations import Mask
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import SlotIndex, Slots
from tenure.schemas.config.cluster import ROOT
from tenure.services.policy import tuning
from tenure.services.policy.pool_snapshot import PoolSnapshot


def is_left(view: PoolSnapshot, job: Job, slots: Slots, taken: Mask) -> bool:
    """Whether an ordinary job may take these slots of one host.

    A budgeted job may dip into the room, so long as unallocated runs can make it up again.
    """
    pool, room, taken = view.pool, view.room, taken & ~slots.reserved_mask
    if not room:
        return True
    if not job.min_runtime:
        return _leaves(pool.free, slots, taken, room)
    half = (room + 1) // 2
    return _leaves(pool.free, slots, taken, half) and _leaves(pool.spare, slots, taken, room)


def next_to_yield(view: PoolSnapshot) -> Job | None:
    """The unallocated run that best makes up what the room lacks, if it lacks any."""
    pool, pair = view.pool, min(view.room, tuning.DEBUG_GPUS)
    free = pool.free.unreserved
    has_pair = bool(free.hosts_from(pair))
    if not pool.running[ROOT] or (free.total >= view.room and has_pair):
        return None
    coming = _coming_free(view)

    def soon_free(slots: Slots) -> int:
        return (slots.free & ~slots.reserved_mask).bit_count() + coming.get(slots, 0)

    short = view.room - free.total - sum(coming.values())
    has_pair = has_pair or any(soon_free(slots) >= pair for slots in coming)
    if short <= 0 and has_pair:
        return None
    unallocated, ranked = pool.running[ROOT], []
    hosts = map(pool.numbered.__getitem__, pool.spare.unreserved.at_least(1 if has_pair else pair))
    yielding = (slots for slots in hosts if slots.spare != slots.free and not slots.reserved_mask)
    for slots in islice(yielding, tuning.HOSTS_SEARCHED_FOR_HEADROOM):
        for id in slots.running.keys() & unallocated.keys():
            job, spare = unallocated[id], slots.spare
            if slots.running[id].mask & spare and len(job.running.members) == 1:
                makes_pair = has_pair or soon_free(slots) + job.width >= pair
                ranked.append((not makes_pair, job.width < short, job.width, spare.bit_count(), id))
    return unallocated[min(ranked)[-1]] if ranked else None


def _coming_free(view: PoolSnapshot) -> dict[Slots, int]:
    coming: dict[Slots, int] = {}
    for job in view.pool.stopping.values():
        for member in job.running.members:
            slots = view.pool.hosts[member.host]
            if slots.ready and (
                mask := slots.running[job.id].mask & slots.spare & ~slots.reserved_mask
            ):
                coming[slots] = coming.get(slots, 0) + mask.bit_count()
    return coming


def _leaves(kind: SlotIndex, slots: Slots, taken: Mask, least: int) -> bool:
    here = kind.on(slots) & ~slots.reserved_mask
    lost, pair = (here & taken).bit_count(), min(least, tuning.DEBUG_GPUS)
    if not lost:
        return True
    if kind.unreserved.total - lost < least:
        return False
    breaks_pair = here.bit_count() >= pair > here.bit_count() - lost
    return not breaks_pair or kind.unreserved.hosts_from(pair) != 1 << slots.number
