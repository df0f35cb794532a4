"""Where a job could run: filter the hosts, then rank them.

The three searches reach ever further. Free slots can be had now. Spare ones cost only unallocated
runs. The rest cost budgeted runs, and may first have to wait for their protection to end.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.slots import Mask, Slots, Tier, indices_of, lowest, mask_of
from tenure.schemas.jobs import Member
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy import room, shapes, tuning
from tenure.services.policy.cover import Part, cost_of, cover
from tenure.services.policy.reach import might_fit
from tenure.services.policy.view import View


class Spot(NamedTuple):
    members: tuple[Member, ...]
    ready: Millis  # when it can be clear
    cost: float
    is_free: bool = False


class Search:
    def __init__(self, view: View, job: Job, in_lane: bool = False) -> None:
        self.view = view
        self.job = job
        self.is_gang = shapes.is_gang(view.pool, job.width)
        self.in_lane = in_lane
        self.may_use_room = in_lane or self.is_gang or job.reservation is not None
        self._victims: Mapping[int, Job] = {}
        self._until = NEVER

    def free(self) -> Spot | None:
        view, job = self.view, self.job
        if not might_fit(view, view.pool.free, job.width):
            return None
        self._until = view.now + view.stay_of(job)
        if self.is_gang:
            return self._gang(self._hosts_of(view.pool.free))
        # The fullest host that fits, so that whole hosts stay whole.
        fitting = filter(None, map(self._free_on, self._hosts_of(view.pool.free)))
        ranked = islice(fitting, tuning.HOSTS_RANKED if job.min_runtime else 1)
        best = min(ranked, key=lambda each: _fullness(each[0]), default=None)
        return best and Spot((view.member(*best),), view.now, 0, is_free=True)

    def spare(self) -> Spot | None:
        view = self.view
        if not might_fit(view, view.pool.spare, self.job.width):
            return None
        ready = view.now + view.policy.grace
        while (spot := self._spare_by(ready)) and spot.ready > ready:
            ready = spot.ready  # A run keeps its grace when the policy's is lowered.
        return spot

    def _spare_by(self, ready: Millis) -> Spot | None:
        view = self.view
        self._until = ready + tuning.LAUNCH_ALLOWANCE + view.stay_of(self.job)
        hosts = self._hosts_of(view.pool.spare)
        if self.is_gang:
            return self._gang(hosts)
        hosts = chain(self._hosts_of_demoted(), hosts)
        return self._best(islice(filter(None, map(self._one_host, hosts)), tuning.HOSTS_RANKED))

    def taking(self, victims: Mapping[int, Job]) -> Spot | None:
        """The best spot if these budgeted runs may be preempted too."""
        pool = self.view.pool
        spare = pool.spare.open.total + pool.spare.lent.total
        if spare + sum(victim.width for victim in victims.values()) < self.job.width:
            return None
        self._victims, self._until = victims, NEVER
        numbers = pool.spare.open.hosts_from(1) | pool.spare.lent.hosts_from(1)
        for victim in victims.values():
            numbers |= mask_of(pool.hosts[member.host].number for member in victim.running.members)
        hosts = (pool.numbered[number] for number in indices_of(numbers))
        ready = (slots for slots in hosts if slots.ready)
        return self._gang(ready) if self.is_gang else self._best(map(self._one_host, ready))

    def _hosts_of(self, tier: Tier) -> Iterator[Slots]:
        """Hosts with enough of the tier: those where it is unreserved, then those that lend it."""
        pool, least = self.view.pool, self.job.width
        if self.is_gang:
            least = min(shapes.gang_sizes(pool, least))
        yield from (pool.numbered[number] for number in tier.open.at_least(least))
        if lent := tier.lent.hosts_from(least) & ~tier.open.hosts_from(least):
            lent &= self.view.lenders(self.job, self._until)
            yield from (pool.numbered[number] for number in indices_of(lent))

    def _hosts_of_demoted(self) -> Iterator[Slots]:
        pool = self.view.pool
        runs = (pool.idle[id].running for id in sorted(pool.idle))
        hosts = (pool.hosts[host] for run in runs if run.demoted for host in run.hosts)
        return (slots for slots in hosts if slots.ready)

    def _free_on(self, slots: Slots) -> tuple[Slots, Mask] | None:
        view = self.view
        usable = slots.free & ~view.barred(slots, self.job, self._until)
        if usable.bit_count() < self.job.width or not view.is_open(slots, self.job, view.now):
            return None
        taken = self._pick(slots, usable)
        return (slots, taken) if self._leaves_room(slots, taken) else None

    def _one_host(self, slots: Slots) -> Spot | None:
        view, width = self.view, self.job.width
        usable = ~view.barred(slots, self.job, self._until)
        free = slots.free & usable
        if free and not self._leaves_room(slots, self._pick(slots, free)):
            free = 0
        parts = [Part(view.now, 0.0, free.bit_count(), free)] if free else []
        for id in sorted(slots.holders):
            holder, mask = slots.holders[id]
            if mask & usable and (cost := self._cost_of(holder)) is not None:
                mask &= usable
                parts.append(Part(holder.gone_by(view.now), cost, mask.bit_count(), mask))
        if not (chosen := cover(parts, width)):
            return None
        emptied = sum(part.what for part in chosen) & ~free
        taken = lowest(emptied, width)
        taken |= self._pick(slots, free, width - taken.bit_count())
        if self._until != NEVER and not self._leaves_room(slots, taken):
            return None
        ready, cost = max(part.ready for part in chosen), sum(part.cost for part in chosen)
        if not view.is_open(slots, self.job, ready):
            return None
        return Spot((view.member(slots, taken),), ready, cost, _is_free(slots, taken))

    def _best(self, spots: Iterable[Spot | None]) -> Spot | None:
        """A sooner spot may cost more, but only so much."""
        worth, hosts = self.view.policy.scaled(tuning.WAIT_PER_COST), self.view.pool.hosts

        def badness(spot: Spot) -> float:
            slots = hosts[spot.members[0].host]
            cost = spot.cost + tuning.COST_OF_SPARE_LEFT * slots.spare.bit_count()
            return spot.ready + worth * (cost + (tuning.COST_OF_LENT_HOST if slots.claimed else 0))

        return min(filter(None, spots), key=badness, default=None)

    def _gang(self, hosts: Iterable[Slots]) -> Spot | None:
        view, job = self.view, self.job
        usable = [slots for slots in hosts if not view.barred(slots, job, self._until)]
        start = view.now
        while spot := self._gang_on([slots for slots in usable if view.is_open(slots, job, start)]):
            chosen = (view.pool.hosts[member.host] for member in spot.members)
            if all(view.is_open(slots, job, spot.ready) for slots in chosen):
                return spot
            start = spot.ready  # Too late for some of them, so each round has fewer hosts.
        return None

    def _gang_on(self, usable: list[Slots]) -> Spot | None:
        view, job, spots = self.view, self.job, []
        for size in shapes.gang_sizes(view.pool, job.width):
            need, alike = job.width // size, [slots for slots in usable if slots.size == size]
            if len(alike) >= need and (chosen := cover(self._whole_hosts(alike), need)):
                taken = list(islice(chain.from_iterable(part.what for part in chosen), need))
                taken.sort(key=lambda slots: slots.number)
                whole = (1 << size) - 1
                spots.append(
                    Spot(
                        tuple(view.member(slots, whole) for slots in taken),
                        max(part.ready for part in chosen),
                        sum(part.cost for part in chosen),
                        all(_is_free(slots, whole) for slots in taken),
                    )
                )
        return min(spots, key=lambda spot: (spot.ready, spot.cost), default=None)

    def _whole_hosts(self, hosts: list[Slots]) -> list[Part[list[Slots]]]:
        """Hosts that could be emptied. Those under one gang come together, at one cost."""
        by_holders: dict[tuple[int, ...], list[Slots]] = defaultdict(list)
        for slots in hosts:
            by_holders[tuple(sorted(slots.holders)) or (-slots.number,)].append(slots)
        parts, now = [], self.view.now
        for group in by_holders.values():
            holders = [group[0].holders[id][0] for id in sorted(group[0].holders)]
            costs = [cost for holder in holders if (cost := self._cost_of(holder)) is not None]
            if len(costs) == len(holders):
                ready = max((holder.gone_by(now) for holder in holders), default=now)
                parts.append(Part(ready, sum(costs), len(group), group))
        return parts

    def _cost_of(self, holder: Job) -> float | None:
        """What is lost if this run must go, or None if it may not be taken."""
        run = holder.running
        if run.notice is not None:
            may_take = not self.view.is_overdue(holder)
        elif holder.min_runtime and not run.demoted:
            may_take = holder.id in self._victims
        else:
            may_take = not (self.in_lane and len(run.members) > 1)
        return cost_of(self.view, holder) if may_take else None

    def _pick(self, slots: Slots, usable: Mask, count: int | None = None) -> Mask:
        """Unreserved slots first."""
        count = self.job.width if count is None else count
        taken = lowest(usable & ~slots.claimed, count)
        return taken | lowest(usable & slots.claimed, count - taken.bit_count())

    def _leaves_room(self, slots: Slots, taken: Mask) -> bool:
        return self.may_use_room or room.is_left(self.view, self.job, slots, taken)


def _is_free(slots: Slots, taken: Mask) -> bool:
    return slots.free & taken == taken


def _fullness(slots: Slots) -> tuple[bool, int]:
    return slots.claimed > 0, slots.spare.bit_count()
