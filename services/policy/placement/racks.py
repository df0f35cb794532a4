"""Keeps a gang in the fewest racks or switches. `levels` are labels, from narrow to wide."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tenure.projections.folds.pool import Pool
from tenure.projections.folds.slots import Slots
from tenure.schemas.needs import label_value


def levels_of(pool: Pool) -> tuple[str, ...]:
    """Those of the pool's topology that its hosts have."""
    if "levels" not in pool.memo:
        hosts = pool.numbered.values()
        pool.memo["levels"] = tuple(k for k in pool.config.topology if len(grouped(hosts, k)) > 1)
    levels: tuple[str, ...] = pool.memo["levels"]
    return levels


def grouped(hosts: Iterable[Slots], key: str) -> list[list[Slots]]:
    groups = defaultdict(list)
    for slots in hosts:
        groups[label_value(slots.spec.labels, key)].append(slots)
    return list(groups.values())


def span(hosts: Sequence[Slots], levels: Sequence[str]) -> list[int]:
    return [len(grouped(hosts, key)) for key in reversed(levels)]


def narrowest(hosts: list[Slots], need: int, levels: Sequence[str]) -> Iterator[list[Slots]]:
    """Sets of enough hosts, in as few groups as can be. Tighter fits come first."""
    if not levels:
        yield hosts
        return
    groups = sorted(grouped(hosts, levels[-1]), key=len)
    taken: list[Slots] = []
    while len(taken) + len(groups[-1]) < need:
        taken += groups.pop()
    for last in groups:
        if len(taken) + len(last) >= need:
            yield from narrowest(taken + last, need, levels[:-1])
