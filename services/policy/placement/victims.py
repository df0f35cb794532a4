"""What it costs to preempt a run, and the soonest and cheapest set of runs that frees enough."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Unit
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import WHOLE, Millis
from tenure.services.policy import tuning
from tenure.services.policy.pool_snapshot import PoolSnapshot

T = TypeVar("T")


class Eviction(Frozen, Generic[T], frozen=True):
    """Something of this `size` that can be freed by a time, at a cost, and only as a whole.

    What is free already takes part as an eviction that costs nothing.
    """

    ready: Millis
    cost: int
    size: int
    what: T


def cost_of(snapshot: PoolSnapshot, victim: Job) -> int:
    """Each GPU loses a grace, a restart and any unsaved work. Each victim disturbs a person."""
    if victim.running.notice is not None:
        return 0
    if not victim.request.gpus and snapshot.pool.unit is Unit.GPU:
        # A part of a host's CPUs counts as the same part of its GPUs.
        in_cpus = cost_of(PoolSnapshot(snapshot.cluster, snapshot.pool.twin, snapshot.now), victim)
        specs = (snapshot.pool.hosts[host].spec for host in victim.running.hosts)
        return max(in_cpus * spec.gpus // spec.cpus for spec in specs)
    # The rate is rounded and not the product, so that equal losses in a budget cost exactly alike.
    at_risk = victim.parts * victim.work_at_risk(snapshot.now)
    loss = (
        victim.parts + tuning.LOSS_PER_RUN + at_risk // snapshot.policy.scaled(tuning.WORK_PER_GPU)
    )
    return loss * _cost_per_part(snapshot, victim)


def _cost_per_part(snapshot: PoolSnapshot, victim: Job) -> int:
    rate = tuning.COST_OF_GPU // WHOLE
    if victim.running.demoted:
        return rate // tuning.IDLE_DISCOUNT
    if not victim.min_runtime:
        return rate // tuning.UNALLOCATED_DISCOUNT
    least, most = tuning.STANDINGS_COSTED
    standing = min(max(snapshot.standing(snapshot.account_of(victim)), least), most)
    return round(rate / (standing * standing))


def badness(snapshot: PoolSnapshot, ready: Millis, cost: int) -> int:
    """A start time and a cost on one scale. A sooner start may cost more, but only so much."""
    return ready * tuning.COST_OF_GPU + cost * snapshot.policy.scaled(tuning.WAIT_PER_GPU)


def cheapest_cover(options: Sequence[Eviction[T]], need: int) -> list[Eviction[T]] | None:
    """Evictions whose sizes add up to the need: as soon as possible, and then cheaply."""
    total = 0
    for option in sorted(options, key=lambda option: option.ready):
        total += option.size
        if total >= need:
            return _cheapest([each for each in options if each.ready <= option.ready], need)
    return None


def _cheapest(options: list[Eviction[T]], need: int) -> list[Eviction[T]]:
    """Greedily takes the lowest cost per size, and at each point tries to finish with just one."""
    options.sort(key=lambda option: option.cost / option.size)
    taken: list[Eviction[T]] = []
    best: tuple[int, int, Eviction[T]] | None = None  # its cost, how many were taken, and the last
    cost, short = 0, need
    while True:
        if enough := [option for option in options if option.size >= short]:
            last = min(enough, key=lambda option: (option.cost, option.size))
            if best is None or cost + last.cost < best[0]:
                best = cost + last.cost, len(taken), last
        options = [option for option in options if option.size < short]
        if best and (not options or cost + options[0].cost >= best[0]):
            return _without_needless([*taken[: best[1]], best[2]], need)
        taken.append(options.pop(0))
        cost, short = cost + taken[-1].cost, short - taken[-1].size


def _without_needless(chosen: list[Eviction[T]], need: int) -> list[Eviction[T]]:
    """Drops any victim that the job could fit without, the costliest first."""
    surplus, kept = sum(each.size for each in chosen) - need, []
    for each in sorted(chosen, key=lambda each: -each.cost):
        if each.size <= surplus and each.cost:
            surplus -= each.size
        else:
            kept.append(each)
    return kept[::-1]
