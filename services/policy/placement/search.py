"""Finds where a job could run: it picks hosts from the pool's indexes, and ranks their offers.

There are three searches, each more costly than the last:

    free         slots that no run has
    spare        also those of runs that yield: unallocated, demoted or already stopping
    preempting   also those of the given budgeted runs, once their protection has ended
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice

from tenure.projections.state.allocations import ALL, Mask
from tenure.projections.state.jobs import Job, Shape, role_shape, roles_in
from tenure.projections.state.pool import Pool
from tenure.projections.state.slots import SlotIndex, Slots, indices_of, mask_of
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.needs import Packing
from tenure.schemas.units import NEVER, WHOLE, Millis, Parts
from tenure.services.policy import tuning
from tenure.services.policy.placement.fitting import offer_of
from tenure.services.policy.placement.gangs import gang_on
from tenure.services.policy.placement.layouts import Layout, layouts_of
from tenure.services.policy.placement.offers import Offer, Placement, SearchScope, grant
from tenure.services.policy.placement.roles import across_roles
from tenure.services.policy.placement.topology import closeness
from tenure.services.policy.placement.victims import badness
from tenure.services.policy.pool_snapshot import PoolSnapshot

Sources = list[Iterable[int]]  # of host numbers; a few offers are ranked from each
FindHosts = Callable[[SearchScope, Layout], Sources]


def find_room(snapshot: PoolSnapshot, job: Job) -> Placement | None:
    """A placement that preempts no budgeted run."""
    search = Search(snapshot, job)
    free = search.free()
    if not snapshot.may_preempt(job):
        return free
    if free and _would_spoil_spare_host(snapshot, job, free):
        return search.spare(_hosts_in_use) or free
    return free or search.spare()


def _would_spoil_spare_host(snapshot: PoolSnapshot, job: Job, placement: Placement) -> bool:
    """Whether it would be the one protected run among unallocated ones, on a host that is spare.

    It then does better to preempt on a host that has protected runs, and leave this one whole.
    """
    slots = snapshot.pool.hosts[placement.members[0].host]
    if job.width >= slots.size or len(placement.members) > 1 or job.request.roles:
        return False
    packing = job.request.needs.host_packing or snapshot.pool.config.host_packing
    return packing is Packing.PACK and slots.free != slots.spare == (1 << slots.size) - 1


class Search(Frozen, frozen=True):
    snapshot: PoolSnapshot
    job: Job
    in_debug_lane: bool = False
    avoided: Mapping[Slots, Mask] | None = None

    def free(self) -> Placement | None:
        snapshot, job = self.snapshot, self.job
        if not might_fit(snapshot.pool, snapshot.pool.free, job.shape):
            return None
        scope = self._scope(snapshot.now + snapshot.shortest_stay_of(job), None)
        takes_first_fit = not (job.min_runtime or job.has_amounts)
        ranked = tuning.HOSTS_RANKED_BY_AMOUNTS if job.has_amounts else tuning.HOSTS_RANKED
        return _best(scope, _free_hosts, 1 if takes_first_fit else ranked)

    def spare(self, hosts: FindHosts | None = None) -> Placement | None:
        snapshot = self.snapshot
        if not might_fit(snapshot.pool, snapshot.pool.spare, self.job.shape):
            return None
        ready = snapshot.now + snapshot.policy.grace
        while (
            placement := self._spare_by(ready, hosts or _spare_hosts)
        ) and placement.ready > ready:
            ready = placement.ready  # Some run has a longer grace than the policy now gives.
        return placement

    def preempting(self, candidates: Mapping[int, Job]) -> Placement | None:
        """The best placement if these budgeted runs may be preempted too."""
        return _best(self._scope(NEVER, candidates), _hosts_with_victims, None)

    def _spare_by(self, ready: Millis, hosts: FindHosts) -> Placement | None:
        until = ready + LAUNCH_ALLOWANCE + self.snapshot.shortest_stay_of(self.job)
        return _best(self._scope(until, {}), hosts, tuning.HOSTS_RANKED)

    def _scope(self, until: Millis, candidates: Mapping[int, Job] | None) -> SearchScope:
        job, lane = self.job, self.in_debug_lane
        return SearchScope(
            self.snapshot, job, job.request.needs, lane, until, candidates, self.avoided
        )


def _best(scope: SearchScope, sources: FindHosts, ranked: int | None) -> Placement | None:
    if scope.job.request.roles:
        return across_roles(scope, lambda role: _best(role, sources, ranked))
    placements: list[Placement] = []
    for layout in layouts_of(scope.snapshot.pool, scope.job.shape):
        if scope.hosts != ALL:
            layout = layout._replace(hosts=layout.hosts & scope.hosts)
        if layout.members == 1:
            return _best_host(scope, layout, sources(scope, layout), ranked)
        numbers = dict.fromkeys(chain(*sources(scope, layout)))
        hosts = [scope.snapshot.pool.numbered[n] for n in numbers if layout.hosts >> n & 1]
        if placement := gang_on(scope, layout, [slots for slots in hosts if slots.ready]):
            placements.append(placement)
    return min(placements, key=lambda placement: (placement.ready, placement.cost), default=None)


def _best_host(
    scope: SearchScope, layout: Layout, sources: Sources, ranked: int | None
) -> Placement | None:
    hosts = scope.snapshot.pool.numbered
    offers: list[Offer] = []
    for numbers in sources:
        enough = ranked and len(offers) + ranked
        for number in numbers:
            is_suited = layout.hosts >> number & 1 and hosts[number].ready
            if is_suited and (offer := offer_of(scope, hosts[number], layout.each)):
                offers.append(offer)
                if len(offers) == enough:
                    break
    if len(offers) < 2:
        return scope.placement_on(offers[0]) if offers else None
    rank = _rank_of_free if scope.candidates is None else _rank_with_victims
    return scope.placement_on(min(offers, key=partial(rank, scope)))


def _free_hosts(scope: SearchScope, layout: Layout) -> Sources:
    return _hosts_of(scope, scope.snapshot.pool.free, layout)


def _spare_hosts(scope: SearchScope, layout: Layout) -> Sources:
    pool = scope.snapshot.pool
    sources = _hosts_of(scope, pool.spare, layout)
    if pool.idle and layout.members == 1:
        runs = (pool.idle[id].running for id in sorted(pool.idle))
        demoted = (pool.hosts[host].number for run in runs if run.demoted for host in run.hosts)
        sources[0] = chain(demoted, sources[0])
    return sources


def _hosts_in_use(scope: SearchScope, layout: Layout) -> Sources:
    """Those of the fullest few spare hosts that have a budgeted run."""
    pool = scope.snapshot.pool
    fullest = islice(pool.spare.unreserved.at_least(layout.each), tuning.HOSTS_RANKED)
    return [(n for n in fullest if pool.numbered[n].spare.bit_count() < pool.numbered[n].size)]


def _hosts_with_victims(scope: SearchScope, layout: Layout) -> Sources:
    pool, spare = scope.snapshot.pool, scope.snapshot.pool.spare
    takeable: dict[Slots, Mask] = {}
    for id, victim in (scope.candidates or {}).items():
        for host in victim.running.hosts:
            slots = pool.hosts[host]
            if run := slots.running.get(id):  # A victim with no GPU frees none.
                takeable[slots] = takeable.get(slots, slots.spare) | run.mask
    least = 1 if scope.needs.shares_gpus else layout.each
    numbers = spare.unreserved.hosts_from(least) | spare.with_reserved.hosts_from(least)
    numbers |= mask_of([s.number for s, mask in takeable.items() if mask.bit_count() >= least])
    numbers |= spare.shared.hosts_from(1)
    return [indices_of(numbers)] if numbers.bit_count() >= layout.members else []


def _hosts_of(scope: SearchScope, index: SlotIndex, layout: Layout) -> Sources:
    sources: Sources = [_hosts_with_whole(scope, index, layout.each)]
    if index.shared.total and scope.needs.shares_gpus:
        sources.append(index.shared.at_least(layout.gpu_parts[0], scope.spreads_gpus))
    return sources


def _hosts_with_whole(scope: SearchScope, index: SlotIndex, least: int) -> Iterator[int]:
    """Hosts with enough slots: first unreserved slots, then slots to backfill."""
    yield from index.unreserved.at_least(least, scope.spreads_hosts)
    if reserved := index.with_reserved.hosts_from(least) & ~index.unreserved.hosts_from(least):
        yield from indices_of(
            reserved & scope.snapshot.backfill_hosts(scope.whole_job, scope.until)
        )


def _rank_of_free(scope: SearchScope, offer: Offer) -> tuple[int, ...]:
    """Lower is better: the first tier, the best links, then the fullest, to keep hosts whole."""
    slots = offer.slots
    waste = _waste(scope, offer) if scope.job.has_amounts and scope.job.request.gpus else 0
    nearness = closeness(slots.links, offer.mask) if slots.links else 0
    return slots.tier, -nearness, slots.reserved_mask > 0, waste, _looseness(scope, offer)


def _rank_with_victims(scope: SearchScope, offer: Offer) -> tuple[int, int]:
    slots = offer.slots
    cost = offer.cost + tuning.COST_OF_SPARE_LEFT * _looseness(scope, offer)
    cost += tuning.COST_OF_RESERVED_HOST if slots.reserved_mask else 0
    return badness(scope.snapshot, offer.ready, cost), -closeness(slots.links, offer.mask)


def _looseness(scope: SearchScope, offer: Offer) -> int:
    """Least for the fullest host or, for a job that spreads, the emptiest."""
    spare = offer.slots.spare.bit_count()
    return -spare if scope.spreads_hosts else spare


def _waste(scope: SearchScope, offer: Offer) -> Parts:
    """What it would leave hard to use: the rest of a GPU, and GPUs with no CPUs or memory left."""
    slots = offer.slots
    member = grant(scope.job.request, slots, offer.mask)
    rests = sum(slots.shared_left.get(gpu, WHOLE) - member.gpu_part for gpu in member.gpus)
    if scope.spreads_gpus and scope.needs.shares_gpus:
        return -rests
    if scope.spreads_hosts:
        return 0
    supply, held = slots.supply, [s.member for s in slots.running.values()]

    def stranded() -> Parts:
        cpus = sum(each.millicpus for each in held) * slots.size // supply.cpus
        memory = sum(m.memory_mib for m in held) * slots.size * WHOLE // (supply.memory_mib or 1)
        return max(0, max(cpus, memory) - sum(each.parts for each in held))

    before = stranded()
    held.append(member)
    return rests + stranded() - before


def might_fit(pool: Pool, index: SlotIndex, shape: Shape) -> bool:
    """A quick test from the pool's indexes. It says no only where a search must fail too."""
    width, needs = shape
    if index.shared.total and needs.shares_gpus:
        return True
    if index.unreserved.total + index.with_reserved.total < width:
        return False
    if roles := roles_in(shape):
        own = (role for role in roles if pool.for_gpus(role.gpus) is pool)
        return all(might_fit(pool, index, role_shape(shape, role)) for role in own)
    for layout in layouts_of(pool, shape):
        hosts = index.unreserved.hosts_from(layout.each)
        if index.with_reserved.total:
            hosts |= index.with_reserved.hosts_from(layout.each)
        if (hosts & layout.hosts).bit_count() >= layout.members:
            return True
    return False
