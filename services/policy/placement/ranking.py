"""Which of several hosts' offers is best. In each key, lower is better."""

from tenure.projections.folds.slots import indices_of
from tenure.schemas.units import WHOLE, Parts
from tenure.services.policy import tuning
from tenure.services.policy.placement.grants import grant
from tenure.services.policy.placement.links import closeness
from tenure.services.policy.placement.terms import Offer, Terms


def rank_of_free(terms: Terms, offer: Offer) -> tuple[int, ...]:
    """The cheapest tier and the best links. Then the fullest, so that whole hosts stay whole."""
    slots = offer.slots
    waste = _waste(terms, offer) if terms.job.has_amounts and terms.job.request.gpus else 0
    nearness = closeness(slots.links, offer.mask) if slots.links else 0
    return slots.tier, -nearness, slots.claimed > 0, waste, _looseness(terms, offer)


def rank_of_taken(terms: Terms, offer: Offer) -> tuple[float, int]:
    """A sooner offer may cost more, but only so much."""
    slots, worth = offer.slots, terms.view.policy.scaled(tuning.WAIT_PER_COST)
    cost = offer.cost + tuning.COST_OF_SPARE_LEFT * _looseness(terms, offer)
    badness = offer.ready + worth * (cost + (tuning.COST_OF_LENT_HOST if slots.claimed else 0))
    return badness, -closeness(slots.links, offer.mask)


def _looseness(terms: Terms, offer: Offer) -> int:
    """Least for the fullest host or, for a job that spreads, the emptiest."""
    spare = offer.slots.spare.bit_count()
    return -spare if terms.spreads_hosts else spare


def _waste(terms: Terms, offer: Offer) -> Parts:
    """What it would leave hard to use: the rest of a GPU, and GPUs with no CPUs or memory left."""
    slots = offer.slots
    member = grant(terms.job.request, slots, offer.mask)
    rests = sum(slots.room.get(gpu, WHOLE) - member.gpu_part for gpu in indices_of(offer.mask))
    if terms.spreads_gpus and terms.needs.shares_gpus:
        return -rests
    if terms.spreads_hosts:
        return 0
    supply, held = slots.supply, [s.member for s in slots.holders.values()]

    def stranded() -> Parts:
        cpus = sum(each.millicpus for each in held) * slots.size // supply.cpus
        memory = sum(m.memory_mib for m in held) * slots.size * WHOLE // (supply.memory_mib or 1)
        return max(0, max(cpus, memory) - sum(each.parts for each in held))

    before = stranded()
    held.append(member)
    return rests + stranded() - before
