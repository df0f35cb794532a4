"""A set of GPUs on the cluster's hosts, and where in it a job fits: on one host, or whole hosts."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

Mask = int  # a bit for each GPU of a host, or for each host
HostGpus = tuple[tuple[int, Mask], ...]  # hosts by number, each with some of its GPUs
Preference = Callable[[int], Mask]  # the GPUs of a host to take first


class GpuSet:
    """It starts with every GPU. A closed host keeps its mask, but counts as having none."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.masks = [(1 << size) - 1 for size in sizes]
        self.total, self._largest = sum(sizes), max(sizes)
        self._counts = list(sizes)
        self._hosts_by_count = [0] * (self._largest + 1)  # each a mask of hosts
        for host, size in enumerate(sizes):
            self._hosts_by_count[size] |= 1 << host
        self._of_size = {
            size: self._hosts_by_count[size] for size in sorted(set(sizes))[::-1] if size
        }
        self._closed: set[int] = set()

    def copy(self) -> "GpuSet":
        other = GpuSet.__new__(GpuSet)
        other.total, other._largest, other._of_size = self.total, self._largest, self._of_size
        other.masks, other._counts = self.masks[:], self._counts[:]
        other._hosts_by_count, other._closed = self._hosts_by_count[:], set(self._closed)
        return other

    def add(self, place: HostGpus) -> None:
        for host, mask in place:
            self._set(host, self.masks[host] | mask)

    def remove(self, place: HostGpus) -> None:
        for host, mask in place:
            self._set(host, self.masks[host] & ~mask)

    def close(self, host: int) -> None:
        self._closed.add(host)
        self._set(host, self.masks[host])

    def open(self, host: int) -> None:
        self._closed.remove(host)
        self._set(host, self.masks[host])

    def fits(self, width: int) -> bool:
        if width > self.total:
            return False
        if width <= self._largest:
            return any(self._hosts_by_count[width:])
        return self._gang_size(width) is not None

    def find(self, width: int, preference: Preference = lambda host: 0) -> HostGpus:
        """For a width that fits: the fullest host that has enough GPUs, or enough empty hosts."""
        if width <= self._largest:
            host = next(bits(next(filter(None, self._hosts_by_count[width:]))))
            return ((host, _pick(self.masks[host], width, self.masks[host] & preference(host))),)
        size = self._gang_size(width)
        assert size is not None
        empty = bits(self._hosts_by_count[size] & self._of_size[size])
        ranked = sorted(empty, key=lambda host: -(self.masks[host] & preference(host)).bit_count())
        return tuple((host, self.masks[host]) for host in sorted(ranked[: width // size]))

    def _gang_size(self, width: int) -> int | None:
        for size, hosts in self._of_size.items():
            empty = self._hosts_by_count[size] & hosts
            if width % size == 0 and empty.bit_count() * size >= width:
                return size
        return None

    def _set(self, host: int, mask: Mask) -> None:
        count = 0 if host in self._closed else mask.bit_count()
        self.masks[host] = mask
        if count != (before := self._counts[host]):
            self._hosts_by_count[before] ^= 1 << host
            self._hosts_by_count[count] ^= 1 << host
            self._counts[host] = count
            self.total += count - before


@lru_cache(maxsize=65_536)
def _pick(mask: Mask, count: int, preferred: Mask) -> Mask:
    return sum(1 << gpu for gpu in [*bits(preferred), *bits(mask & ~preferred)][:count])


def bits(mask: Mask) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
