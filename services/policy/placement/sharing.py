"""Which GPUs of a host a job should have a part of."""

from typing import NamedTuple

from tenure.projections.folds.slots import Slots, indices_of, mask_of
from tenure.schemas.units import WHOLE, Millis, Parts
from tenure.services.policy.placement.cover import Part, cover
from tenure.services.policy.placement.links import best_connected
from tenure.services.policy.placement.terms import Offer, Terms


class _Option(NamedTuple):
    """One GPU. Options sort from the best to the worst."""

    ready: Millis
    has_victims: bool
    cost: float
    is_lent: bool
    misfit: Parts
    gpu: int
    victims: tuple[int, ...]


def shared_offer(terms: Terms, slots: Slots, count: int, part: Parts) -> Offer | None:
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


def _option(terms: Terms, slots: Slots, gpu: int, part: Parts) -> _Option | None:
    now, bit = terms.view.now, 1 << gpu
    claims = [c for c in slots.claims.values() if c.mask & bit and c.job is not terms.job]
    holders = [slots.holders[id] for id in sorted(slots.holders) if slots.holders[id].mask & bit]
    room = WHOLE - sum(holder.member.gpu_part for holder in holders)
    for claim in (claim for claim in claims if claim.is_shared):
        leaving = [holder for holder in holders if holder.is_in_way_of(claim)]
        room -= max(0, claim.member.gpu_part - sum(each.member.gpu_part for each in leaving))
        holders = [holder for holder in holders if not holder.is_in_way_of(claim)]
    chosen: list[Part[int]] | None = []
    if room < part:
        parts = [
            Part(holder.job.gone_by(now), cost, holder.member.gpu_part, holder.job.id)
            for holder in holders
            if (cost := terms.cost_of(holder.job)) is not None
        ]
        chosen = cover(parts, part - room)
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
