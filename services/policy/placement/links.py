"""The best-connected GPUs of a host."""

from functools import lru_cache
from itertools import combinations
from math import comb

from tenure.projections.folds.slots import indices_of, mask_of
from tenure.projections.folds.stakes import Mask
from tenure.schemas.hosts import Links
from tenure.services.policy import tuning


def closeness(links: Links, gpus: Mask) -> int:
    """Summed over all pairs."""
    return sum(links[a][b] for a, b in combinations(indices_of(gpus), 2)) if links else 0


@lru_cache(maxsize=tuning.SHAPES_REMEMBERED)
def best_connected(links: Links, among: Mask, count: int) -> tuple[Mask, ...]:
    """Every best choice. Those that leave the best-connected rest come first."""
    gpus = list(indices_of(among))
    if comb(len(gpus), count) <= tuning.GPU_SETS_TRIED:
        choices = list(map(mask_of, combinations(gpus, count)))
    else:
        choices = list(dict.fromkeys(_grown(links, gpus, first, count) for first in gpus))
    scores = [closeness(links, choice) for choice in choices]
    top = max(scores)
    best = (choice for choice, score in zip(choices, scores, strict=True) if score == top)
    return tuple(sorted(best, key=lambda choice: -closeness(links, among & ~choice)))


def _grown(links: Links, gpus: list[int], first: int, count: int) -> Mask:
    chosen = [first]
    while len(chosen) < count:
        rest = (gpu for gpu in gpus if gpu not in chosen)
        chosen.append(max(rest, key=lambda gpu: sum(links[gpu][each] for each in chosen)))
    return mask_of(chosen)
