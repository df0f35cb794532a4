"""Chooses a run's cores. It has no I/O."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from tenure.schemas.units import WHOLE, Parts
from tenure.services.agent.discovery.processors import Core


def choose_cores(
    cores: Sequence[Core],
    millicpus: Parts,
    near: Collection[int],
    taken: Iterable[tuple[Sequence[int], Parts]],
) -> list[Core]:
    """The least used on the NUMA nodes `near`, but a free core elsewhere before a full one there.

    `taken` is the cores and the CPU of each run that the host holds.
    """
    count = -(-millicpus // WHOLE)
    used: Counter[int] = Counter()
    for numbers, amount in taken:
        used.update({number: amount // len(numbers) for number in numbers})

    def rank(core: Core) -> tuple[bool, bool, int, int]:
        is_full = used[core.number] + millicpus // max(1, count) > WHOLE
        # A run with no GPU takes from the far end of every node alike, to crowd no GPU's.
        return is_full, core.node not in near, used[core.number], core.place * (1 if near else -1)

    return sorted(sorted(cores, key=rank)[:count])
