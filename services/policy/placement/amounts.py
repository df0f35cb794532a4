"""Completes an offer of slots with what is counted: parts of GPUs, CPUs, memory and devices."""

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
from tenure.projections.state.pool import Unit
from tenure.projections.state.slots import Slots, indices_of, mask_of
from tenure.schemas.units import WHOLE, Millis, Parts
from tenure.services.policy.placement.offers import Offer, SearchScope, devices_for, grant
from tenure.services.policy.placement.topology import best_connected
from tenure.services.policy.placement.victims import Eviction, cheapest_cover


def completed(terms: SearchScope, offer: Offer) -> Offer | None:
    """With as few more victims as make up what it lacks, the soonest first."""
    slots, job = offer.slots, terms.job
    if not (job.has_amounts or slots.has_amounts):
        return offer
    if (devices := _devices(terms, slots)) is None:
        return None
    new = Allocation(job, offer.mask, grant(job.request, slots, offer.mask, devices))
    if terms.victims is None:
        return None if shortage(slots, new, set()) else replace(offer, devices=devices)
    clashing = {id for id, holder in slots.running.items() if holder.clashes_with(new)}
    going = clashing | set(offer.victims)
    costs = {id: terms.cost_of(holder.job) for id, holder in slots.running.items()}
    ends = {id: holder.job.gone_by(terms.view.now) for id, holder in slots.running.items()}
    takeable = sorted((ends[id], cost, id) for id, cost in costs.items() if cost is not None)
    lack = shortage(slots, new, going)
    for _, _, id in takeable:
        if lack and id not in going and lack.keys() & slots.running[id].load().keys():
            going.add(id)
            lack = shortage(slots, new, going)
    if lack:
        return None
    for _, _, id in reversed(takeable):
        if id in going and id not in clashing and not shortage(slots, new, going - {id}):
            going.remove(id)
    ready = max((ends[id] for id in going), default=terms.view.now)
    cost = sum(costs[id] or 0.0 for id in sorted(going))
    victims = tuple(sorted(going - clashing))
    return Offer(slots, offer.mask, ready, cost, not going, victims, devices)


def is_exhausted(terms: SearchScope, slots: Slots) -> bool:
    """A quick test for a search that may preempt nobody. Most busy hosts fail it."""
    cpus, memory = terms.needs.millicpus, terms.needs.memory_mib
    for holder in slots.running.values():
        cpus, memory = cpus + holder.member.millicpus, memory + holder.member.memory_mib
    return cpus > slots.supply.cpus * WHOLE or memory > slots.supply.memory_mib


def shortage(slots: Slots, new: Allocation, going: set[int]) -> Load:
    """What the host would lack of the things that `new` needs."""
    capacity = {(GPU, index): WHOLE for index in new.member.gpus if new.is_shared}
    capacity |= {CPUS: slots.supply.cpus * WHOLE, MEMORY: slots.supply.memory_mib}
    capacity |= {(DEVICE, index): 1 for index in new.member.devices}
    peak = peak_load(slots.running.values(), slots.reserved.values(), new, going)
    return {what: peak[what] - most for what, most in capacity.items() if peak[what] > most}


def _devices(terms: SearchScope, slots: Slots) -> tuple[int, ...] | None:
    """Free ones first. Jobs with GPUs and with none share them, and never preempt each other."""
    if not terms.needs.devices:
        return ()
    view = terms.view
    twin = view.cluster.slots_of(slots.host, Unit.CPU if view.pool.unit is Unit.GPU else Unit.GPU)
    others = (*twin.running.values(), *twin.reserved.values(), *slots.reserved.values())
    barred = {i for stake in others if stake.job is not terms.job for i in stake.member.devices}
    prices = {}
    for holder in slots.running.values():
        job, member = holder.job, holder.member
        if (cost := terms.cost_of(job)) is None:
            barred.update(member.devices)
        else:
            prices.update(dict.fromkeys(member.devices, (1, job.gone_by(view.now), cost)))
    chosen: list[int] = []
    for need in terms.needs.devices:
        usable = [index for index in devices_for(slots.spec, need) if index not in barred]
        if len(usable) < need.count:
            return None
        chosen += sorted(usable, key=lambda index: prices.get(index, (0, 0, 0.0)))[: need.count]
    return tuple(chosen)


# MERGED: Which GPUs of a host a job should have a part of.


class _Option(NamedTuple):
    """One GPU. Options sort from the best to the worst."""

    ready: Millis
    has_victims: bool
    cost: float
    is_lent: bool
    misfit: Parts
    gpu: int
    victims: tuple[int, ...]


def shared_offer(terms: SearchScope, slots: Slots, count: int, part: Parts) -> Offer | None:
    usable = (1 << slots.size) - 1 & ~terms.barred(slots, shares=True)
    if terms.victims is None:
        usable &= slots.free | mask_of(gpu for gpu, left in slots.room.items() if left >= part)
    options = sorted(filter(None, (_option(terms, slots, g, part) for g in indices_of(usable))))
    if len(options) < count:
        return None
    chosen = options[:count]
    if count > 1 and slots.links:
        as_soon = [each for each in options if each[:2] <= chosen[-1][:2]]
        choices = best_connected(slots.links, mask_of(each.gpu for each in as_soon), count)
        chosen = min([each for each in as_soon if choice >> each.gpu & 1] for choice in choices)
    victims = tuple(sorted({id for each in chosen for id in each.victims}))
    return Offer(slots, mask_of(each.gpu for each in chosen), chosen[-1].ready, victims=victims)


def _option(terms: SearchScope, slots: Slots, gpu: int, part: Parts) -> _Option | None:
    now, bit = terms.view.now, 1 << gpu
    claims = [c for c in slots.reserved.values() if c.mask & bit and c.job is not terms.job]
    holders = [slots.running[id] for id in sorted(slots.running) if slots.running[id].mask & bit]
    room = WHOLE - sum(holder.member.gpu_part for holder in holders)
    for claim in (claim for claim in claims if claim.is_shared):
        leaving = [holder for holder in holders if holder.is_in_way_of(claim)]
        room -= max(0, claim.member.gpu_part - sum(each.member.gpu_part for each in leaving))
        holders = [holder for holder in holders if not holder.is_in_way_of(claim)]
    chosen: list[Eviction[int]] | None = []
    if room < part:
        parts = [
            Eviction(holder.job.gone_by(now), cost, holder.member.gpu_part, holder.job.id)
            for holder in holders
            if (cost := terms.cost_of(holder.job)) is not None
        ]
        chosen = cheapest_cover(parts, part - room)
    if chosen is None:
        return None
    left = room + sum(each.size for each in chosen) - part
    return _Option(
        ready=max((each.ready for each in chosen), default=now),
        has_victims=bool(chosen),
        cost=sum(each.cost for each in chosen),
        is_lent=any(not claim.is_shared for claim in claims),
        misfit=-left if terms.spreads_gpus else left,
        gpu=gpu,
        victims=tuple(each.what for each in chosen),
    )
