"""Where a job could run: filter the hosts, then rank them.

The three searches reach ever further. Free slots can be had now. Spare ones cost only unallocated
runs. The rest cost budgeted runs, and may first have to wait for their protection to end.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

from tenure.projections.state.allocations import Mask
from tenure.projections.state.jobs import Job, Shape
from tenure.projections.state.slots import SlotIndex, Slots, indices_of, mask_of
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import NEVER, WHOLE, Millis, Parts
from tenure.services.policy import tuning
from tenure.services.policy.placement.fitting import offer_of
from tenure.services.policy.placement.gangs import gang_on
from tenure.services.policy.placement.layouts import Layout, layouts_of
from tenure.services.policy.placement.offers import Offer, Placement, SearchScope, grant
from tenure.services.policy.placement.topology import closeness
from tenure.services.policy.pool_snapshot import PoolSnapshot

Sources = list[Iterable[int]]  # of host numbers; a few offers are ranked from each


def find_room(view: PoolSnapshot, job: Job) -> Placement | None:
    """A spot that costs no budgeted run. A job with no share, or unallocated, costs none at all."""
    search = Search(view, job)
    if not job.min_runtime or not view.account_of(job).due.rate:
        return search.free()
    return search.free() or search.spare()


class Search(Frozen, frozen=True):
    view: PoolSnapshot
    job: Job
    in_lane: bool = False

    def free(self) -> Placement | None:
        view, job = self.view, self.job
        if not might_fit(view, view.pool.free, job.shape):
            return None
        terms = self._terms(view.now + view.shortest_stay_of(job), None)
        is_hasty = not (job.min_runtime or job.has_amounts)
        ranked = tuning.HOSTS_RANKED_BY_AMOUNTS if job.has_amounts else tuning.HOSTS_RANKED
        return _best(terms, _free_hosts, 1 if is_hasty else ranked)

    def spare(self) -> Placement | None:
        view = self.view
        if not might_fit(view, view.pool.spare, self.job.shape):
            return None
        ready = view.now + view.policy.grace
        while (spot := self._spare_by(ready)) and spot.ready > ready:
            ready = spot.ready  # A run keeps its grace when the policy's is lowered.
        return spot

    def taking(self, victims: Mapping[int, Job]) -> Placement | None:
        """The best spot if these budgeted runs may be preempted too."""
        return _best(self._terms(NEVER, victims), _hosts_with_victims, None)

    def _spare_by(self, ready: Millis) -> Placement | None:
        until = ready + LAUNCH_ALLOWANCE + self.view.shortest_stay_of(self.job)
        return _best(self._terms(until, {}), _spare_hosts, tuning.HOSTS_RANKED)

    def _terms(self, until: Millis, victims: Mapping[int, Job] | None) -> SearchScope:
        return SearchScope(
            self.view, self.job, self.job.request.needs, self.in_lane, until, victims
        )


def _best(
    terms: SearchScope, sources: Callable[[SearchScope, Layout], Sources], ranked: int | None
) -> Placement | None:
    spots: list[Placement] = []
    for layout in layouts_of(terms.view.pool, terms.job.shape):
        if layout.members == 1:
            return _best_host(terms, layout, sources(terms, layout), ranked)
        numbers = dict.fromkeys(chain(*sources(terms, layout)))
        hosts = [terms.view.pool.numbered[n] for n in numbers if layout.hosts >> n & 1]
        if spot := gang_on(terms, layout, [slots for slots in hosts if slots.ready]):
            spots.append(spot)
    return min(spots, key=lambda spot: (spot.ready, spot.cost), default=None)


def _best_host(
    terms: SearchScope, layout: Layout, sources: Sources, ranked: int | None
) -> Placement | None:
    hosts = terms.view.pool.numbered
    offers: list[Offer] = []
    for numbers in sources:
        enough = ranked and len(offers) + ranked
        for number in numbers:
            is_suited = layout.hosts >> number & 1 and hosts[number].ready
            if is_suited and (offer := offer_of(terms, hosts[number], layout.each)):
                offers.append(offer)
                if len(offers) == enough:
                    break
    if len(offers) < 2:
        return terms.placement_on(offers[0]) if offers else None
    rank = rank_of_free if terms.victims is None else rank_of_taken
    return terms.placement_on(min(offers, key=partial(rank, terms)))


def _free_hosts(terms: SearchScope, layout: Layout) -> Sources:
    return _hosts_of(terms, terms.view.pool.free, layout)


def _spare_hosts(terms: SearchScope, layout: Layout) -> Sources:
    pool = terms.view.pool
    sources = _hosts_of(terms, pool.spare, layout)
    if pool.idle and layout.members == 1:
        runs = (pool.idle[id].running for id in sorted(pool.idle))
        demoted = (pool.hosts[host].number for run in runs if run.demoted for host in run.hosts)
        sources[0] = chain(demoted, sources[0])
    return sources


def _hosts_with_victims(terms: SearchScope, layout: Layout) -> Sources:
    pool, spare = terms.view.pool, terms.view.pool.spare
    takeable: dict[Slots, Mask] = {}
    for id, victim in (terms.victims or {}).items():
        for host in victim.running.hosts:
            slots = pool.hosts[host]
            takeable[slots] = takeable.get(slots, slots.spare) | slots.running[id].mask
    least = 1 if terms.needs.shares_gpus else layout.each
    numbers = spare.unreserved.hosts_from(least) | spare.with_reserved.hosts_from(least)
    numbers |= mask_of([s.number for s, mask in takeable.items() if mask.bit_count() >= least])
    numbers |= spare.shared.hosts_from(1)
    return [indices_of(numbers)] if numbers.bit_count() >= layout.members else []


def _hosts_of(terms: SearchScope, kind: SlotIndex, layout: Layout) -> Sources:
    sources: Sources = [_hosts_with_whole(terms, kind, layout.each)]
    if kind.shared.total and terms.needs.shares_gpus:
        sources.append(kind.shared.at_least(layout.gpu_parts[0], terms.spreads_gpus))
    return sources


def _hosts_with_whole(terms: SearchScope, kind: SlotIndex, least: int) -> Iterator[int]:
    """Hosts with enough of the kind: those where it is unreserved, then those that lend it."""
    yield from kind.unreserved.at_least(least, terms.spreads_hosts)
    if lent := kind.with_reserved.hosts_from(least) & ~kind.unreserved.hosts_from(least):
        yield from indices_of(lent & terms.view.backfill_hosts(terms.job, terms.until))


# MERGED: Which of several hosts' offers is best. In each key, lower is better.


def rank_of_free(terms: SearchScope, offer: Offer) -> tuple[int, ...]:
    """The cheapest tier and the best links. Then the fullest, so that whole hosts stay whole."""
    slots = offer.slots
    waste = _waste(terms, offer) if terms.job.has_amounts and terms.job.request.gpus else 0
    nearness = closeness(slots.links, offer.mask) if slots.links else 0
    return slots.tier, -nearness, slots.reserved_mask > 0, waste, _looseness(terms, offer)


def rank_of_taken(terms: SearchScope, offer: Offer) -> tuple[float, int]:
    """A sooner offer may cost more, but only so much."""
    slots, worth = offer.slots, terms.view.policy.scaled(tuning.WAIT_PER_COST)
    cost = offer.cost + tuning.COST_OF_SPARE_LEFT * _looseness(terms, offer)
    badness = offer.ready + worth * (
        cost + (tuning.COST_OF_RESERVED_HOST if slots.reserved_mask else 0)
    )
    return badness, -closeness(slots.links, offer.mask)


def _looseness(terms: SearchScope, offer: Offer) -> int:
    """Least for the fullest host or, for a job that spreads, the emptiest."""
    spare = offer.slots.spare.bit_count()
    return -spare if terms.spreads_hosts else spare


def _waste(terms: SearchScope, offer: Offer) -> Parts:
    """What it would leave hard to use: the rest of a GPU, and GPUs with no CPUs or memory left."""
    slots = offer.slots
    member = grant(terms.job.request, slots, offer.mask)
    rests = sum(slots.room.get(gpu, WHOLE) - member.gpu_part for gpu in indices_of(offer.mask))
    if terms.spreads_gpus and terms.needs.shares_gpus:
        return -rests
    if terms.spreads_hosts:
        return 0
    supply, held = slots.supply, [s.member for s in slots.running.values()]

    def stranded() -> Parts:
        cpus = sum(each.millicpus for each in held) * slots.size // supply.cpus
        memory = sum(m.memory_mib for m in held) * slots.size * WHOLE // (supply.memory_mib or 1)
        return max(0, max(cpus, memory) - sum(each.parts for each in held))

    before = stranded()
    held.append(member)
    return rests + stranded() - before


# MERGED: Quick tests from the pool's indexes. Each says no only where a search must fail too.


def might_fit(view: PoolSnapshot, kind: SlotIndex, shape: Shape) -> bool:
    width, needs = shape
    if kind.shared.total and needs.shares_gpus:
        return True
    if kind.unreserved.total + kind.with_reserved.total < width:
        return False
    for layout in layouts_of(view.pool, shape):
        hosts = kind.unreserved.hosts_from(layout.each)
        if kind.with_reserved.total:
            hosts |= kind.with_reserved.hosts_from(layout.each)
        if (hosts & layout.hosts).bit_count() >= layout.members:
            return True
    return False


def longest_stay(view: PoolSnapshot, kind: SlotIndex, shape: Shape) -> Millis:
    """How long a job from the queue could stay on slots of this kind, at the very most."""
    if not might_fit(view, kind, shape):
        return 0
    pool, (width, needs) = view.pool, shape
    if needs.shares_gpus:
        return NEVER
    layout = layouts_of(pool, shape)[-1]
    if layout.members > 1:
        if kind.unreserved.total >= width:
            return NEVER
    elif kind.unreserved.hosts_from(width) and kind.unreserved.total - width >= view.room:
        return NEVER
    lent = kind.with_reserved.hosts_from(layout.each)
    if not lent:
        return 0
    return (
        max([each.backfill_until for each in pool.reservation_statuses() if each.hosts & lent])
        - view.now
    )
