"""Chooses a gang's hosts: those that are ready soonest, then closest together, then cheapest."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice

from tenure.projections.state.slots import Slots
from tenure.schemas.units import Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement import topology
from tenure.services.policy.placement.amounts import with_amounts
from tenure.services.policy.placement.fitting import offer_of
from tenure.services.policy.placement.layouts import Layout
from tenure.services.policy.placement.offers import Offer, Placement, SearchScope
from tenure.services.policy.placement.victims import Eviction, cheapest_cover

Offers = list[Offer]


def gang_on(scope: SearchScope, layout: Layout, hosts: Iterable[Slots]) -> Placement | None:
    snapshot, job = scope.snapshot, scope.job
    ordered = sorted(hosts, key=lambda slots: slots.tier)
    if len(ordered) < layout.members:
        return None
    start = snapshot.now
    open_now = (slots for slots in ordered if snapshot.has_time_for(slots, job, start))
    found = filter(None, (_offer(scope, layout, slots) for slots in open_now))
    if scope.candidates is None and not (scope.needs.within or topology.levels_of(snapshot.pool)):
        first = list(islice(found, layout.members))  # All are free, and none is better.
        return scope.placement_across(first, start, 0) if len(first) == layout.members else None
    offers = list(found)
    while len(offers) >= layout.members:
        offers = [offer for offer in offers if snapshot.has_time_for(offer.slots, job, start)]
        if not (chosen := _best(scope, layout, offers)):
            return None
        start = _ready(chosen)  # If maintenance rules some out by then, it tries without them.
        if all(snapshot.has_time_for(offer.slots, job, start) for offer in _first(chosen, layout)):
            return scope.placement_across(_first(chosen, layout), start, _cost(chosen))
    return None


def _offer(scope: SearchScope, layout: Layout, slots: Slots) -> Offer | None:
    if not layout.is_whole:
        return offer_of(scope, slots, layout.each)
    runs = [slots.running[id].job for id in sorted(slots.running)]
    if scope.unavailable(slots) or not (eviction := scope.eviction(runs)):
        return None
    return with_amounts(scope, Offer(slots, (1 << slots.size) - 1, *eviction, not runs))


def _best(scope: SearchScope, layout: Layout, offers: Offers) -> list[Eviction[Offers]] | None:
    by_host = {offer.slots: offer for offer in offers}
    levels, within = topology.levels_of(scope.snapshot.pool), scope.needs.within
    found = []
    for hosts in sorted(topology.grouped(by_host, within), key=len) if within else [list(by_host)]:
        if not (soonest := _cheapest(layout, [by_host[slots] for slots in hosts])):
            continue
        if not levels:
            found.append(soonest)
            continue
        as_soon = [slots for slots in hosts if by_host[slots].ready <= _ready(soonest)]
        nearest = topology.narrowest(as_soon, layout.members, levels)
        for near in islice(nearest, tuning.RACKS_RANKED):
            found += filter(None, [_cheapest(layout, [by_host[slots] for slots in near])])

    def rank(evictions: list[Eviction[Offers]]) -> tuple[Millis, list[int], int]:
        hosts = [offer.slots for offer in _first(evictions, layout)]
        return _ready(evictions) if within else 0, topology.span(hosts, levels), _cost(evictions)

    return min(found, key=rank, default=None)


def _cheapest(layout: Layout, offers: Offers) -> list[Eviction[Offers]] | None:
    """The hosts of one running gang form one eviction, since they can only be freed together."""
    if len(offers) < layout.members:
        return None
    groups: dict[tuple[int, ...], Offers] = defaultdict(list)
    for offer in offers:
        runs = tuple(sorted(offer.slots.running)) if layout.is_whole else ()
        # Runs with no GPU can make one host of a gang later or costlier than the others.
        groups[(offer.ready, offer.cost, *runs) if runs else (-offer.slots.number,)].append(offer)
    evictions = [Eviction(each[0].ready, each[0].cost, len(each), each) for each in groups.values()]
    return cheapest_cover(evictions, layout.members)


def _first(evictions: list[Eviction[Offers]], layout: Layout) -> Offers:
    return list(islice(chain.from_iterable(each.what for each in evictions), layout.members))


def _ready(evictions: list[Eviction[Offers]]) -> Millis:
    return max(each.ready for each in evictions)


def _cost(evictions: list[Eviction[Offers]]) -> int:
    return sum(each.cost for each in evictions)
