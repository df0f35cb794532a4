"""Choosing victims: as soon as can be, then as few and as cheap as will do."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from tenure.projections.state.jobs import Job
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import WHOLE, Millis
from tenure.services.policy import tuning
from tenure.services.policy.pool_snapshot import PoolSnapshot

T = TypeVar("T")


class Eviction(Frozen, Generic[T], frozen=True):
    """Something that can be had by a time, at a cost, and only whole."""

    ready: Millis
    cost: float
    size: int
    what: T


def cost_of(view: PoolSnapshot, victim: Job) -> float:
    """Each GPU loses a grace and a restart, and each preemption troubles a person."""
    if victim.running.notice is not None:
        return 0.0
    loss = victim.parts / WHOLE + tuning.COST_OF_RUN
    if victim.running.demoted:
        return loss * tuning.COST_OF_IDLE
    if not victim.min_runtime:
        return loss * tuning.COST_OF_UNALLOCATED
    least, most = tuning.STANDINGS_COSTED
    standing = min(max(view.standing(view.account_of(victim)), least), most)
    return loss / (standing * standing)


def cheapest_cover(parts: Sequence[Eviction[T]], need: int) -> list[Eviction[T]] | None:
    """Parts whose sizes add up to the need, none of them in vain. Earlier ones win ties."""
    total = 0
    for part in sorted(parts, key=lambda part: part.ready):
        total += part.size
        if total >= need:
            return _cheapest([each for each in parts if each.ready <= part.ready], need)
    return None


def _cheapest(parts: list[Eviction[T]], need: int) -> list[Eviction[T]]:
    """Take the best value first, and at each point weigh finishing with a single part."""
    parts.sort(key=lambda part: part.cost / part.size)
    taken: list[Eviction[T]] = []
    best: tuple[float, int, Eviction[T]] | None = None
    cost, short = 0.0, need
    while True:
        enough = [part for part in parts if part.size >= short]
        if enough:
            last = min(enough, key=lambda part: (part.cost, part.size))
            if best is None or cost + last.cost < best[0]:
                best = cost + last.cost, len(taken), last
        parts = [part for part in parts if part.size < short]
        if best and (not parts or cost + parts[0].cost >= best[0]):
            return _give_back([*taken[: best[1]], best[2]], need)
        taken.append(parts.pop(0))
        cost, short = cost + taken[-1].cost, short - taken[-1].size


def _give_back(parts: list[Eviction[T]], need: int) -> list[Eviction[T]]:
    surplus, kept = sum(part.size for part in parts) - need, []
    for part in sorted(parts, key=lambda part: -part.cost):
        if part.size <= surplus and part.cost:
            surplus -= part.size
        else:
            kept.append(part)
    return kept[::-1]
