"""Where a job could run: filter the hosts, then rank them.

The three searches reach ever further. Free slots can be had now. Spare ones cost only unallocated
runs. The rest cost budgeted runs, and may first have to wait for their protection to end.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import chain

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.slots import Kind, Slots, indices_of, mask_of
from tenure.projections.folds.stakes import Mask
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement.fitting import offer_of
from tenure.services.policy.placement.gangs import gang_on
from tenure.services.policy.placement.layouts import Layout, layouts_of
from tenure.services.policy.placement.ranking import rank_of_free, rank_of_taken
from tenure.services.policy.placement.reach import might_fit
from tenure.services.policy.placement.terms import Offer, Spot, Terms
from tenure.services.policy.view import View

Sources = list[Iterable[int]]  # of host numbers; a few offers are ranked from each


def find_room(view: View, job: Job) -> Spot | None:
    """A spot that costs no budgeted run. A job with no share, or unallocated, costs none at all."""
    search = Search(view, job)
    if not job.min_runtime or not view.account_of(job).due.rate:
        return search.free()
    return search.free() or search.spare()


class Search:
    def __init__(self, view: View, job: Job, in_lane: bool = False) -> None:
        self.view = view
        self.job = job
        self._in_lane = in_lane

    @cached_property
    def _terms(self) -> Terms:
        """Most searches end at a quick test, and need none."""
        return Terms(self.view, self.job, self._in_lane)

    def free(self) -> Spot | None:
        view, job = self.view, self.job
        if not might_fit(view, view.pool.free, job.shape):
            return None
        terms = self._terms
        terms.victims, terms.until = None, view.now + view.stay_of(job)
        is_hasty = not (job.min_runtime or job.has_amounts)
        ranked = tuning.HOSTS_RANKED_BY_AMOUNTS if job.has_amounts else tuning.HOSTS_RANKED
        return self._best(partial(self._hosts_of, view.pool.free), 1 if is_hasty else ranked)

    def spare(self) -> Spot | None:
        view = self.view
        if not might_fit(view, view.pool.spare, self.job.shape):
            return None
        ready = view.now + view.policy.grace
        while (spot := self._spare_by(ready)) and spot.ready > ready:
            ready = spot.ready  # A run keeps its grace when the policy's is lowered.
        return spot

    def taking(self, victims: Mapping[int, Job]) -> Spot | None:
        """The best spot if these budgeted runs may be preempted too."""
        terms = self._terms
        terms.victims, terms.until = victims, NEVER
        return self._best(lambda layout: [self._hosts_with_victims(victims, layout.each)], None)

    def _spare_by(self, ready: Millis) -> Spot | None:
        view, terms = self.view, self._terms
        terms.victims, terms.until = {}, ready + tuning.LAUNCH_ALLOWANCE + view.stay_of(self.job)

        def sources(layout: Layout) -> Sources:
            first, *rest = self._hosts_of(view.pool.spare, layout)
            return [first if layout.members > 1 else chain(self._hosts_of_demoted(), first), *rest]

        return self._best(sources, tuning.HOSTS_RANKED)

    def _best(self, sources: Callable[[Layout], Sources], ranked: int | None) -> Spot | None:
        terms, spots = self._terms, list[Spot]()
        for layout in layouts_of(self.view.pool, self.job.shape):
            if layout.members > 1:
                hosts = self._suited(layout, dict.fromkeys(chain(*sources(layout))))
                spots += filter(None, [gang_on(terms, layout, hosts)])
                continue
            offers = [o for s in sources(layout) for o in self._offers(layout, s, ranked)]
            if len(offers) > 1:
                rank = rank_of_free if terms.victims is None else rank_of_taken
                return terms.spot_on(min(offers, key=partial(rank, terms)))
            return terms.spot_on(offers[0]) if offers else None
        return min(spots, key=lambda spot: (spot.ready, spot.cost), default=None)

    def _offers(self, layout: Layout, numbers: Iterable[int], most: int | None) -> list[Offer]:
        offers = []
        for slots in self._suited(layout, numbers):
            if offer := offer_of(self._terms, slots, layout.each):
                offers.append(offer)
                if len(offers) == most:
                    break
        return offers

    def _suited(self, layout: Layout, numbers: Iterable[int]) -> Iterator[Slots]:
        hosts = self.view.pool.numbered
        return (hosts[n] for n in numbers if layout.hosts >> n & 1 and hosts[n].ready)

    def _hosts_with_victims(self, victims: Mapping[int, Job], least: int) -> Iterator[int]:
        pool, spare = self.view.pool, self.view.pool.spare
        takeable: dict[Slots, Mask] = {}
        for id, victim in victims.items():
            for member in victim.running.members:
                slots = pool.hosts[member.host]
                takeable[slots] = takeable.get(slots, slots.spare) | slots.holders[id].mask
        if self._terms.needs.shares_gpus:
            least = 1
        numbers = spare.open.hosts_from(least) | spare.lent.hosts_from(least)
        numbers |= mask_of(s.number for s, mask in takeable.items() if mask.bit_count() >= least)
        return indices_of(numbers | spare.shared.hosts_from(1))

    def _hosts_of(self, kind: Kind, layout: Layout) -> Sources:
        terms = self._terms
        sources: Sources = [self._hosts_with_whole(kind, layout.each)]
        if terms.needs.shares_gpus:
            sources.append(kind.shared.at_least(layout.gpu_parts[0], terms.spreads_gpus))
        return sources

    def _hosts_with_whole(self, kind: Kind, least: int) -> Iterator[int]:
        """Hosts with enough of the kind: those where it is unreserved, then those that lend it."""
        yield from kind.open.at_least(least, self._terms.spreads_hosts)
        if lent := kind.lent.hosts_from(least) & ~kind.open.hosts_from(least):
            yield from indices_of(lent & self.view.lenders(self.job, self._terms.until))

    def _hosts_of_demoted(self) -> Iterator[int]:
        pool = self.view.pool
        runs = (pool.idle[id].running for id in sorted(pool.idle))
        return (pool.hosts[host].number for run in runs if run.demoted for host in run.hosts)
