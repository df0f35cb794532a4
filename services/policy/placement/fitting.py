"""What one host can offer a job: which slots, by when, and which runs must go for them."""

from collections import defaultdict

from tenure.projections.state.allocations import Mask
from tenure.projections.state.slots import Slots, indices_of, lowest
from tenure.schemas.units import NEVER, WHOLE
from tenure.services.policy.placement import headroom
from tenure.services.policy.placement.amounts import is_exhausted, shared_offer, with_amounts
from tenure.services.policy.placement.offers import Offer, SearchScope, gpu_part_on
from tenure.services.policy.placement.topology import best_connected, closeness
from tenure.services.policy.placement.victims import Eviction, cheapest_cover


def offer_of(scope: SearchScope, slots: Slots, count: int) -> Offer | None:
    if scope.job.has_amounts and scope.candidates is None and is_exhausted(scope, slots):
        return None
    if (part := gpu_part_on(slots.spec, scope.needs)) < WHOLE:
        offer = shared_offer(scope, slots, count, part)
        offer = offer if offer and _leaves_headroom(scope, slots, offer.mask, count) else None
    elif scope.candidates is None:
        offer = _free_offer(scope, slots, count)
    else:
        offer = _offer_with_victims(scope, slots, count)
    if offer and (slots.has_amounts or scope.job.has_amounts):
        offer = with_amounts(scope, offer)
        if offer and offer.victims and part == WHOLE:
            offer = _in_place_of_victims(scope, offer, count)
    return offer if offer and scope.snapshot.has_time_for(slots, scope.job, offer.ready) else None


def _free_offer(scope: SearchScope, slots: Slots, count: int) -> Offer | None:
    usable = slots.free & ~scope.unavailable(slots)
    if usable.bit_count() < count:
        return None
    taken, now = _pick(slots, usable, count), scope.snapshot.now
    return Offer(slots, taken, now) if _leaves_headroom(scope, slots, taken, count) else None


def _offer_with_victims(scope: SearchScope, slots: Slots, count: int) -> Offer | None:
    usable = ~scope.unavailable(slots)
    free = slots.free & usable
    if free and not _leaves_headroom(scope, slots, _pick(slots, free, count), count):
        free = 0
    options = [Eviction(scope.snapshot.now, 0, free.bit_count(), free)] if free else []
    options += _evictions(scope, slots, usable)
    if not (chosen := cheapest_cover(options, count)):
        return None
    taken = lowest(sum(option.what for option in chosen) & ~free, count)
    taken |= _pick(slots, free, count - taken.bit_count())
    if count > 1 and slots.links:
        taken = _best_connected_by(slots, options, max(each.ready for each in chosen), count)
        chosen = [option for option in options if option.what & taken]
    if scope.until != NEVER and not _leaves_headroom(scope, slots, taken, count):
        return None
    ready, cost = max(option.ready for option in chosen), sum(option.cost for option in chosen)
    return Offer(slots, taken, ready, cost, slots.free & taken == taken)


def _in_place_of_victims(scope: SearchScope, offer: Offer, count: int) -> Offer:
    """Runs that must go for their memory, CPUs or devices also free slots, so it tries those."""
    slots, staying = offer.slots, 0
    for id, run in slots.running.items():
        staying |= 0 if id in offer.victims else run.mask
    left = (offer.mask | (1 << slots.size) - 1 & ~slots.free) & ~staying & ~scope.unavailable(slots)
    taken = _pick(slots, left, count)
    taken |= lowest(offer.mask & ~taken, count - taken.bit_count())
    if closeness(slots.links, taken) < closeness(slots.links, offer.mask):
        return offer
    if scope.until != NEVER and not _leaves_headroom(scope, slots, taken, count):
        return offer
    other = with_amounts(scope, Offer(slots, taken, offer.ready))
    return other if other and other.cost < offer.cost and other.ready <= offer.ready else offer


def _evictions(scope: SearchScope, slots: Slots, usable: Mask) -> list[Eviction[Mask]]:
    """The slots that could be freed. Slots that have the same runs on them form one eviction."""
    runs, options = [slots.running[id] for id in sorted(slots.running)], []
    if not slots.shared_left:
        now = scope.snapshot.now
        for run in runs:
            job, mask = run.job, run.mask & usable
            if mask and (cost := scope.cost_of(job)) is not None:
                options.append(Eviction(job.gone_by(now), cost, mask.bit_count(), mask))
        return options
    held: dict[tuple[int, ...], Mask] = defaultdict(int)
    for gpu in indices_of((1 << slots.size) - 1 & ~slots.free & usable):
        held[tuple(each.job.id for each in runs if each.mask >> gpu & 1)] |= 1 << gpu
    for ids, mask in held.items():
        if eviction := scope.eviction(slots.running[id].job for id in ids):
            options.append(Eviction(*eviction, mask.bit_count(), mask))
    return options


def _best_connected_by(slots: Slots, options: list[Eviction[Mask]], ready: int, count: int) -> Mask:
    options = [option for option in options if option.ready <= ready]
    choices = best_connected(slots.links, sum(option.what for option in options), count)
    return min(choices, key=lambda mask: sum(each.cost for each in options if each.what & mask))


def _pick(slots: Slots, usable: Mask, count: int) -> Mask:
    """Picks the best-connected slots and, among equals, those that no job has reserved."""
    if slots.links and 0 < count <= usable.bit_count():
        choices = best_connected(slots.links, usable, count)
        return min(choices, key=lambda mask: (mask & slots.reserved_mask).bit_count())
    if not usable & slots.reserved_mask:
        return lowest(usable, count)
    taken = lowest(usable & ~slots.reserved_mask, count)
    return taken | lowest(usable & slots.reserved_mask, count - taken.bit_count())


def _leaves_headroom(scope: SearchScope, slots: Slots, taken: Mask, count: int) -> bool:
    job = scope.job
    is_gang = count < job.width or scope.role_of is not None
    may_use_headroom = scope.in_debug_lane or is_gang or job.reservation is not None
    return may_use_headroom or headroom.is_left(scope.snapshot, job, slots, taken)
