"""Keeps a gang in the fewest racks or switches, and a job on the best-connected GPUs of a host.

`levels` are the labels that describe a pool's network, from the narrowest to the widest.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from math import comb

from tenure.projections.state.allocations import Mask
from tenure.projections.state.pool import Pool
from tenure.projections.state.slots import Slots, indices_of, mask_of
from tenure.schemas.hosts import Links
from tenure.schemas.needs import label_value
from tenure.services.policy import tuning


def levels_of(pool: Pool) -> tuple[str, ...]:
    """Those of the pool's topology that its hosts have."""
    if "levels" not in pool.cache:
        hosts = pool.numbered.values()
        pool.cache["levels"] = tuple(k for k in pool.config.topology if len(grouped(hosts, k)) > 1)
    levels: tuple[str, ...] = pool.cache["levels"]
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


def closeness(links: Links, gpus: Mask) -> int:
    """The quality of the links between these GPUs, summed over all pairs."""
    return sum(links[a][b] for a, b in combinations(indices_of(gpus), 2)) if links else 0


@lru_cache(maxsize=tuning.SHAPES_REMEMBERED)
def best_connected(links: Links, among: Mask, count: int) -> tuple[Mask, ...]:
    """Every equally best choice of GPUs. Those that leave the best GPUs for others come first."""
    gpus = list(indices_of(among))
    if comb(len(gpus), count) <= tuning.GPU_SETS_TRIED:
        choices = list(map(mask_of, combinations(gpus, count)))
    else:
        choices = list(dict.fromkeys(_greedy_choice(links, gpus, first, count) for first in gpus))
    scores = [closeness(links, choice) for choice in choices]
    top = max(scores)
    best = (choice for choice, score in zip(choices, scores, strict=True) if score == top)
    return tuple(sorted(best, key=lambda choice: -closeness(links, among & ~choice)))


def _greedy_choice(links: Links, gpus: list[int], first: int, count: int) -> Mask:
    chosen = [first]
    while len(chosen) < count:
        rest = (gpu for gpu in gpus if gpu not in chosen)
        chosen.append(max(rest, key=lambda gpu: sum(links[gpu][each] for each in chosen)))
    return mask_of(chosen)
