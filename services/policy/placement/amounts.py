"""Completes an offer of slots with what is counted: parts of GPUs, CPUs, memory and devices."""

from msgspec.structs import replace

from tenure.projections.folds.pool import Unit
from tenure.projections.folds.slots import Slots
from tenure.projections.folds.stakes import CPUS, DEVICE, GPU, MEMORY, Load, Stake, peak_load
from tenure.schemas.units import WHOLE
from tenure.services.policy.placement.grants import devices_for, grant
from tenure.services.policy.placement.terms import Offer, Terms


def completed(terms: Terms, offer: Offer) -> Offer | None:
    """With as few more victims as make up what it lacks, the soonest first."""
    slots, job = offer.slots, terms.job
    if not (job.has_amounts or slots.has_amounts):
        return offer
    if (devices := _devices(terms, slots)) is None:
        return None
    new = Stake(job, offer.mask, grant(job.request, slots, offer.mask, devices))
    if terms.victims is None:
        return None if shortage(slots, new, set()) else replace(offer, devices=devices)
    clashing = {id for id, holder in slots.holders.items() if holder.clashes_with(new)}
    going = clashing | set(offer.victims)
    costs = {id: terms.cost_of(holder.job) for id, holder in slots.holders.items()}
    ends = {id: holder.job.gone_by(terms.view.now) for id, holder in slots.holders.items()}
    takeable = sorted((ends[id], cost, id) for id, cost in costs.items() if cost is not None)
    lack = shortage(slots, new, going)
    for _, _, id in takeable:
        if lack and id not in going and lack.keys() & slots.holders[id].load().keys():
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


def is_exhausted(terms: Terms, slots: Slots) -> bool:
    """A quick test for a search that may preempt nobody. Most busy hosts fail it."""
    cpus, memory = terms.needs.millicpus, terms.needs.memory_mib
    for holder in slots.holders.values():
        cpus, memory = cpus + holder.member.millicpus, memory + holder.member.memory_mib
    return cpus > slots.supply.cpus * WHOLE or memory > slots.supply.memory_mib


def shortage(slots: Slots, new: Stake, going: set[int]) -> Load:
    """What the host would lack of the things that `new` needs."""
    capacity = {(GPU, index): WHOLE for index in new.member.gpus if new.is_shared}
    capacity |= {CPUS: slots.supply.cpus * WHOLE, MEMORY: slots.supply.memory_mib}
    capacity |= {(DEVICE, index): 1 for index in new.member.devices}
    peak = peak_load(slots.holders.values(), slots.claims.values(), new, going)
    return {what: peak[what] - most for what, most in capacity.items() if peak[what] > most}


def _devices(terms: Terms, slots: Slots) -> tuple[int, ...] | None:
    """Free ones first. Jobs with GPUs and with none share them, and never preempt each other."""
    if not terms.needs.devices:
        return ()
    view = terms.view
    twin = view.cluster.slots_of(slots.host, Unit.CPU if view.pool.unit is Unit.GPU else Unit.GPU)
    others = (*twin.holders.values(), *twin.claims.values(), *slots.claims.values())
    barred = {i for stake in others if stake.job is not terms.job for i in stake.member.devices}
    prices = {}
    for holder in slots.holders.values():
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
