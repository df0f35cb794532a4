"""One host's GPUs (or CPUs) as bit masks, and an index of hosts by how many they have free."""

from collections.abc import Callable, Iterable, Iterator

from tenure.projections.folds.jobs import Job
from tenure.schemas.units import NEVER

Mask = int  # bit i stands for slot i


def mask_of(indices: Iterable[int]) -> Mask:
    return sum(1 << index for index in indices)


def indices_of(mask: Mask) -> Iterator[int]:
    while mask:
        bit = mask & -mask
        yield bit.bit_length() - 1
        mask ^= bit


def lowest(mask: Mask, count: int) -> Mask:
    """At most `count` slots of the mask."""
    rest = mask
    for _ in range(count):
        rest &= rest - 1
    return mask ^ rest


class Slots:
    """What one host gives to one pool. A slot is a GPU or, in the pool of CPUs, a CPU."""

    __slots__ = (
        *("avoided", "claimed", "claims", "closes", "free", "holders"),
        *("host", "number", "ready", "size", "spare"),
    )

    def __init__(self, host: str, number: int) -> None:
        self.host = host
        self.number = number  # in order of joining, which settles every tie
        self.size = 0
        self.ready = False
        self.closes = NEVER  # when it is to be empty for maintenance
        self.avoided: Mask = 0  # busy outside any run
        self.free: Mask = 0
        self.spare: Mask = 0  # free, or held by a run that is unallocated, demoted or leaving
        self.claimed: Mask = 0
        self.holders: dict[int, tuple[Job, Mask]] = {}
        self.claims: dict[int, tuple[Job, Mask]] = {}  # of jobs with a reservation here


class HostsByCount:
    """Host numbers filed under a count. Its order never depends on how it came to be."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._hosts: dict[int, Mask] = {}
        self.total = 0

    def file(self, number: int, count: int) -> None:
        before = self._counts.get(number, 0)
        if count == before:
            return
        self._counts[number] = count
        self.total += count - before
        if before:
            self._hosts[before] ^= 1 << number
            if not self._hosts[before]:
                del self._hosts[before]
        if count:
            self._hosts[count] = self._hosts.get(count, 0) | 1 << number

    def most(self) -> int:
        return max(self._hosts, default=0)

    def hosts_with(self, count: int) -> Mask:
        return self._hosts.get(count, 0)

    def hosts_from(self, least: int) -> Mask:
        return sum(hosts for count, hosts in self._hosts.items() if count >= least)

    def at_least(self, least: int) -> Iterator[int]:
        """Lowest count first."""
        for count in sorted(self._hosts):
            if count >= least:
                yield from indices_of(self._hosts[count])


class Tier:
    """Where the slots of one kind are: the free ones, or the spare ones."""

    def __init__(self, mask_of_kind: Callable[[Slots], Mask]) -> None:
        self.on = mask_of_kind
        self.open = HostsByCount()  # counts those that no job has reserved
        self.lent = HostsByCount()  # counts them all, on hosts where some are reserved

    def file(self, slots: Slots) -> None:
        mask = self.on(slots) if slots.ready else 0
        self.open.file(slots.number, (mask & ~slots.claimed).bit_count())
        self.lent.file(slots.number, mask.bit_count() if mask & slots.claimed else 0)
