"""Fits what a job needs by amount: parts of GPUs, CPUs, memory and devices.

`shared_offer` chooses the GPUs that a job gets a part of. `with_amounts` then checks any offer
against the rest, and adds the victims that it takes to have enough. For a job that takes the host,
those are all its runs with no GPU.
"""

from typing import NamedTuple

from msgspec.structs import replace

from tenure.projections.state.allocations import (
    CPUS,
    DEVICE,
    GPU,
    MEMORY,
    Allocation,
    Load,
    peak_load,
)
from tenure.projections.state.slots import Slots, indices_of, mask_of
from tenure.schemas.jobs import Member
from tenure.schemas.units import NEVER, WHOLE, Millis, Parts
from tenure.services.policy.placement.offers import Offer, SearchScope, devices_for, grant
from tenure.services.policy.placement.topology import best_connected
from tenure.services.policy.placement.victims import Eviction, cheapest_cover


def with_amounts(scope: SearchScope, offer: Offer) -> Offer | None:
    """The offer with its devices, and with the fewest and soonest further victims that it needs."""
    slots, job = offer.slots, scope.job
    if not (job.has_amounts or slots.has_amounts):
        return offer
    found = _within_supply(scope, offer)
    return _with_cpu_slots(scope, found) if found and slots.is_taken_for(job) else found


def _with_cpu_slots(scope: SearchScope, offer: Offer) -> Offer | None:
    """The offer once the host's jobs with no GPU are gone.

    The search that preempts budgeted runs also waits out the jobs that have a reservation there.
    On a busy host some job always has one, so this one would never start otherwise.
    """
    cpu_slots = offer.slots.twin
    if not (cpu_slots.running or cpu_slots.reserved):
        return offer
    if any(each.job.request.gpus for each in cpu_slots.reserved.values()):
        return None  # That is a role of a job with GPUs, whose budget may stand lower than this.
    eviction = scope.eviction(run.job for run in cpu_slots.running.values())
    if eviction is None or (cpu_slots.reserved and scope.until != NEVER):
        return None
    ready = max(offer.ready, eviction[0], *cpu_slots.ends_of_reserved())
    return replace(offer, ready=ready, cost=offer.cost + eviction[1], is_free=False)


def _within_supply(scope: SearchScope, offer: Offer) -> Offer | None:
    slots, job = offer.slots, scope.job
    if (devices := _devices(scope, slots)) is None:
        return None
    member = grant(job.request, slots, offer.mask, devices)
    if earlier := scope.earlier.get(slots):
        member = Member.of_roles(slots.host, (*earlier.roles, member.as_role("")))
        if slots.supply.is_less_than(member.millicpus, member.memory_mib):
            return None
    new = Allocation(scope.whole_job, mask_of(member.gpus or member.cpus), member)
    if scope.candidates is None:
        return None if shortage(slots, new, set()) else replace(offer, devices=devices)
    clashing = {id for id, run in slots.running.items() if run.clashes_with(new)}
    evicted = clashing | set(offer.victims)
    costs = {id: scope.cost_of(run.job) for id, run in slots.running.items()}
    ends = {id: run.job.gone_by(scope.snapshot.now) for id, run in slots.running.items()}
    takeable = sorted((ends[id], cost, id) for id, cost in costs.items() if cost is not None)
    lack = shortage(slots, new, evicted)
    for _, _, id in takeable:
        if lack and id not in evicted and lack.keys() & slots.running[id].load(slots.supply).keys():
            evicted.add(id)
            lack = shortage(slots, new, evicted)
    if lack:
        return None
    for _, _, id in reversed(takeable):
        if id in evicted and id not in clashing and not shortage(slots, new, evicted - {id}):
            evicted.remove(id)
    ready = max((ends[id] for id in evicted), default=scope.snapshot.now)
    cost = sum(costs[id] or 0 for id in sorted(evicted))
    victims = tuple(sorted(evicted - clashing))
    return Offer(slots, offer.mask, ready, cost, not evicted, victims, devices)


def is_exhausted(scope: SearchScope, slots: Slots) -> bool:
    """A quick test for a search that may preempt nobody. Most busy hosts fail it."""
    cpus, memory = scope.needs.millicpus, scope.needs.memory_mib
    for run in slots.running.values():
        cpus, memory = cpus + run.member.millicpus, memory + run.member.memory_mib
    return bool(slots.running) and slots.supply.is_less_than(cpus, memory)


def shortage(slots: Slots, new: Allocation, evicted: set[int]) -> Load:
    """What the host would lack of the things that `new` needs."""
    capacity = {(GPU, index): WHOLE for index in new.member.gpus if new.is_shared}
    capacity |= {CPUS: slots.supply.cpus * WHOLE, MEMORY: slots.supply.memory_mib}
    capacity |= {(DEVICE, index): 1 for index in new.member.devices}
    peak = peak_load(slots.running.values(), slots.reserved.values(), new, evicted, slots.supply)
    return {what: peak[what] - most for what, most in capacity.items() if peak[what] > most}


def _devices(scope: SearchScope, slots: Slots) -> tuple[int, ...] | None:
    """Free ones first. Jobs with GPUs and jobs with none never preempt each other for a device."""
    if not scope.needs.devices:
        return ()
    snapshot, others = scope.snapshot, [*slots.reserved.values()]
    if not slots.is_taken_for(scope.job):  # Otherwise those are gone before it starts.
        others += [*slots.twin.running.values(), *slots.twin.reserved.values()]
    members = [each.member for each in others if each.job is not scope.whole_job]
    members += filter(None, map(scope.earlier.get, (slots, slots.twin)))
    unavailable = {index for member in members for index in member.devices}
    ranks = {}
    for run in slots.running.values():
        job, member = run.job, run.member
        if (cost := scope.cost_of(job)) is None:
            unavailable.update(member.devices)
        else:
            ranks.update(dict.fromkeys(member.devices, (1, job.gone_by(snapshot.now), cost)))
    chosen: list[int] = []
    for need in scope.needs.devices:
        usable = [index for index in devices_for(slots.spec, need) if index not in unavailable]
        if len(usable) < need.count:
            return None
        chosen += sorted(usable, key=lambda index: ranks.get(index, (0, 0, 0)))[: need.count]
    return tuple(chosen)


class _Option(NamedTuple):
    """One GPU. Options sort from the best to the worst."""

    ready: Millis
    has_victims: bool
    cost: int
    is_reserved: bool
    left_over: Parts
    gpu: int
    victims: tuple[int, ...]


def shared_offer(scope: SearchScope, slots: Slots, count: int, part: Parts) -> Offer | None:
    usable = (1 << slots.size) - 1 & ~scope.unavailable(slots, shares=True)
    if scope.candidates is None:
        usable &= slots.with_room_for(part)
    options = sorted(filter(None, (_option(scope, slots, g, part) for g in indices_of(usable))))
    if len(options) < count:
        return None
    chosen = options[:count]
    if count > 1 and slots.links:
        as_soon = [each for each in options if each[:2] <= chosen[-1][:2]]
        choices = best_connected(slots.links, mask_of(each.gpu for each in as_soon), count)
        chosen = min([each for each in as_soon if choice >> each.gpu & 1] for choice in choices)
    victims = tuple(sorted({id for each in chosen for id in each.victims}))
    return Offer(slots, mask_of(each.gpu for each in chosen), chosen[-1].ready, victims=victims)


def _option(scope: SearchScope, slots: Slots, gpu: int, part: Parts) -> _Option | None:
    now, bit = scope.snapshot.now, 1 << gpu
    reservations = [r for r in slots.reserved.values() if r.mask & bit and r.job is not scope.job]
    runs = [slots.running[id] for id in sorted(slots.running) if slots.running[id].mask & bit]
    room = WHOLE - sum(run.member.gpu_part for run in runs)
    for reservation in (each for each in reservations if each.is_shared):
        leaving = [run for run in runs if run.is_in_way_of(reservation)]
        room -= max(0, reservation.member.gpu_part - sum(each.member.gpu_part for each in leaving))
        runs = [run for run in runs if not run.is_in_way_of(reservation)]
    chosen: list[Eviction[int]] | None = []
    if room < part:
        parts = [
            Eviction(run.job.gone_by(now), cost, run.member.gpu_part, run.job.id)
            for run in runs
            if (cost := scope.cost_of(run.job)) is not None
        ]
        chosen = cheapest_cover(parts, part - room)
    if chosen is None:
        return None
    left = room + sum(each.size for each in chosen) - part
    return _Option(
        ready=max((each.ready for each in chosen), default=now),
        has_victims=bool(chosen),
        cost=sum(each.cost for each in chosen),
        is_reserved=any(not reservation.is_shared for reservation in reservations),
        left_over=-left if scope.spreads_gpus else left,
        gpu=gpu,
        victims=tuple(each.what for each in chosen),
    )
