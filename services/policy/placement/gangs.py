"""The hosts of a gang: as soon as can be, then as close together, then as cheap."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice

from tenure.projections.state.slots import Slots
from tenure.schemas.units import Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement import topology
from tenure.services.policy.placement.amounts import completed
from tenure.services.policy.placement.fitting import offer_of
from tenure.services.policy.placement.layouts import Layout
from tenure.services.policy.placement.offers import Offer, Placement, SearchScope
from tenure.services.policy.placement.victims import Eviction, cheapest_cover

Offers = list[Offer]


def gang_on(terms: SearchScope, layout: Layout, hosts: Iterable[Slots]) -> Placement | None:
    view, job = terms.view, terms.job
    ordered = sorted(hosts, key=lambda slots: slots.tier)
    if len(ordered) < layout.members:
        return None
    start = view.now
    open_now = (slots for slots in ordered if view.is_open(slots, job, start))
    found = filter(None, (_offer(terms, layout, slots) for slots in open_now))
    if terms.victims is None and not (terms.needs.within or topology.levels_of(view.pool)):
        first = list(islice(found, layout.members))  # All are free, and none is nearer.
        return terms.placement_across(first, start, 0.0) if len(first) == layout.members else None
    offers = list(found)
    while len(offers) >= layout.members:
        offers = [offer for offer in offers if view.is_open(offer.slots, job, start)]
        if not (chosen := _best(terms, layout, offers)):
            return None
        start = _ready(chosen)  # If that is too late for some, the next round has fewer hosts.
        if all(view.is_open(offer.slots, job, start) for offer in _first(chosen, layout)):
            return terms.placement_across(_first(chosen, layout), start, _cost(chosen))
    return None


def _offer(terms: SearchScope, layout: Layout, slots: Slots) -> Offer | None:
    if not layout.is_whole:
        return offer_of(terms, slots, layout.each)
    holders = [slots.running[id].job for id in sorted(slots.running)]
    if terms.barred(slots) or not (eviction := terms.eviction(holders)):
        return None
    return completed(terms, Offer(slots, (1 << slots.size) - 1, *eviction, not holders))


def _best(terms: SearchScope, layout: Layout, offers: Offers) -> list[Eviction[Offers]] | None:
    by_host, levels = {offer.slots: offer for offer in offers}, topology.levels_of(terms.view.pool)
    within = terms.needs.within
    found = []
    for hosts in sorted(topology.grouped(by_host, within), key=len) if within else [list(by_host)]:
        if not (soonest := _cheapest(layout, [by_host[slots] for slots in hosts])):
            continue
        if not levels:
            found.append(soonest)
            continue
        as_soon = [slots for slots in hosts if by_host[slots].ready <= _ready(soonest)]
        for near in islice(
            topology.narrowest(as_soon, layout.members, levels), tuning.RACKS_RANKED
        ):
            found += filter(None, [_cheapest(layout, [by_host[slots] for slots in near])])

    def rank(parts: list[Eviction[Offers]]) -> tuple[Millis, list[int], float]:
        hosts = [offer.slots for offer in _first(parts, layout)]
        return _ready(parts) if within else 0, topology.span(hosts, levels), _cost(parts)

    return min(found, key=rank, default=None)


def _cheapest(layout: Layout, offers: Offers) -> list[Eviction[Offers]] | None:
    """Whole hosts under one gang come together, at one cost."""
    if len(offers) < layout.members:
        return None
    groups: dict[tuple[int, ...], Offers] = defaultdict(list)
    for offer in offers:
        holders = tuple(sorted(offer.slots.running)) if layout.is_whole else ()
        groups[holders or (-offer.slots.number,)].append(offer)
    parts = [
        Eviction(group[0].ready, group[0].cost, len(group), group) for group in groups.values()
    ]
    return cheapest_cover(parts, layout.members)


def _first(parts: list[Eviction[Offers]], layout: Layout) -> Offers:
    return list(islice(chain.from_iterable(part.what for part in parts), layout.members))


def _ready(parts: list[Eviction[Offers]]) -> Millis:
    return max(part.ready for part in parts)


def _cost(parts: list[Eviction[Offers]]) -> float:
    return sum(part.cost for part in parts)
