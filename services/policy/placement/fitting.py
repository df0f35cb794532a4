"""What one host can offer a job: which slots, by when, and at whose cost."""

from collections import defaultdict

from tenure.projections.state.allocations import Mask
from tenure.projections.state.slots import Slots, indices_of, lowest
from tenure.schemas.units import NEVER, WHOLE
from tenure.services.policy.placement import headroom
from tenure.services.policy.placement.amounts import completed, is_exhausted, shared_offer
from tenure.services.policy.placement.offers import Offer, SearchScope, gpu_part_on
from tenure.services.policy.placement.topology import best_connected, closeness
from tenure.services.policy.placement.victims import Eviction, cheapest_cover


def offer_of(terms: SearchScope, slots: Slots, count: int) -> Offer | None:
    if terms.job.has_amounts and terms.victims is None and is_exhausted(terms, slots):
        return None
    if (part := gpu_part_on(slots.spec, terms.needs)) < WHOLE:
        offer = shared_offer(terms, slots, count, part)
        offer = offer if offer and _leaves_room(terms, slots, offer.mask, count) else None
    elif terms.victims is None:
        offer = _free_offer(terms, slots, count)
    else:
        offer = _offer_with_victims(terms, slots, count)
    if offer and (slots.has_amounts or terms.job.has_amounts):
        offer = completed(terms, offer)
        if offer and offer.victims and part == WHOLE:
            offer = _in_place_of_victims(terms, offer, count)
    return offer if offer and terms.view.is_open(slots, terms.job, offer.ready) else None


def _free_offer(terms: SearchScope, slots: Slots, count: int) -> Offer | None:
    usable = slots.free & ~terms.barred(slots)
    if usable.bit_count() < count:
        return None
    taken = _pick(slots, usable, count)
    return Offer(slots, taken, terms.view.now) if _leaves_room(terms, slots, taken, count) else None


def _offer_with_victims(terms: SearchScope, slots: Slots, count: int) -> Offer | None:
    usable = ~terms.barred(slots)
    free = slots.free & usable
    if free and not _leaves_room(terms, slots, _pick(slots, free, count), count):
        free = 0
    parts = [Eviction(terms.view.now, 0.0, free.bit_count(), free)] if free else []
    parts += _evictions(terms, slots, usable)
    if not (chosen := cheapest_cover(parts, count)):
        return None
    taken = lowest(sum(part.what for part in chosen) & ~free, count)
    taken |= _pick(slots, free, count - taken.bit_count())
    if count > 1 and slots.links:
        taken = _best_connected_as_soon(slots, parts, max(each.ready for each in chosen), count)
        chosen = [part for part in parts if part.what & taken]
    if terms.until != NEVER and not _leaves_room(terms, slots, taken, count):
        return None
    ready, cost = max(part.ready for part in chosen), sum(part.cost for part in chosen)
    return Offer(slots, taken, ready, cost, slots.free & taken == taken)


def _in_place_of_victims(terms: SearchScope, offer: Offer, count: int) -> Offer:
    """Runs that must go for their memory, CPUs or devices leave slots, which may spare others."""
    slots, staying = offer.slots, 0
    for id, holder in slots.running.items():
        staying |= 0 if id in offer.victims else holder.mask
    left = (offer.mask | (1 << slots.size) - 1 & ~slots.free) & ~staying & ~terms.barred(slots)
    taken = _pick(slots, left, count)
    taken |= lowest(offer.mask & ~taken, count - taken.bit_count())
    if closeness(slots.links, taken) < closeness(slots.links, offer.mask):
        return offer
    if terms.until != NEVER and not _leaves_room(terms, slots, taken, count):
        return offer
    other = completed(terms, Offer(slots, taken, offer.ready))
    return other if other and other.cost < offer.cost and other.ready <= offer.ready else offer


def _evictions(terms: SearchScope, slots: Slots, usable: Mask) -> list[Eviction[Mask]]:
    """Slots that could be emptied. Those with the same holders come together, at one cost."""
    holders, parts = [slots.running[id] for id in sorted(slots.running)], []
    if not slots.room:
        for holder in holders:
            job, mask = holder.job, holder.mask & usable
            if mask and (cost := terms.cost_of(job)) is not None:
                parts.append(Eviction(job.gone_by(terms.view.now), cost, mask.bit_count(), mask))
        return parts
    held: dict[tuple[int, ...], Mask] = defaultdict(int)
    for gpu in indices_of((1 << slots.size) - 1 & ~slots.free & usable):
        held[tuple(each.job.id for each in holders if each.mask >> gpu & 1)] |= 1 << gpu
    for ids, mask in held.items():
        if eviction := terms.eviction(slots.running[id].job for id in ids):
            parts.append(Eviction(*eviction, mask.bit_count(), mask))
    return parts


def _best_connected_as_soon(
    slots: Slots, parts: list[Eviction[Mask]], ready: int, count: int
) -> Mask:
    parts = [part for part in parts if part.ready <= ready]
    choices = best_connected(slots.links, sum(part.what for part in parts), count)
    return min(choices, key=lambda mask: sum(part.cost for part in parts if part.what & mask))


def _pick(slots: Slots, usable: Mask, count: int) -> Mask:
    """The best connected, and of those the unreserved first."""
    if slots.links and 0 < count <= usable.bit_count():
        choices = best_connected(slots.links, usable, count)
        return min(choices, key=lambda mask: (mask & slots.reserved_mask).bit_count())
    if not usable & slots.reserved_mask:
        return lowest(usable, count)
    taken = lowest(usable & ~slots.reserved_mask, count)
    return taken | lowest(usable & slots.reserved_mask, count - taken.bit_count())


def _leaves_room(terms: SearchScope, slots: Slots, taken: Mask, count: int) -> bool:
    job = terms.job
    may_use_room = terms.in_lane or count < job.width or job.reservation is not None
    return may_use_room or headroom.is_left(terms.view, job, slots, taken)
