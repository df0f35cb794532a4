"""One host's GPUs (or CPUs) as bit masks, and an index of hosts by how many they have free."""

from collections.abc import Callable, Iterable, Iterator

from tenure.projections.state.allocations import Allocation, Mask
from tenure.projections.state.hosts import Host
from tenure.schemas.hosts import CpusAndMemory
from tenure.schemas.units import NEVER, WHOLE, Parts
from tenure.schemas.wording import natural_key

Rooms = dict[int, Parts]  # what is left of each GPU that is shared


def mask_of(indices: Iterable[int]) -> Mask:
    mask = 0
    for index in indices:
        mask |= 1 << index
    return mask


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
    """What one host gives to one pool. A slot is a GPU or, for jobs with none, a CPU."""

    __slots__ = (
        *(
            "avoided",
            "reserved_mask",
            "reserved",
            "maintenance_at",
            "free",
            "has_amounts",
            "running",
            "host",
        ),
        *("links", "number", "ready", "room", "size", "spare", "spare_room", "spec", "supply"),
        *("sort_key", "tier"),
    )

    def __init__(self, host: Host) -> None:
        self.host = host.spec.name
        self.sort_key = natural_key(self.host)
        self.spec = host.spec
        self.links = host.spec.links
        self.number = host.number
        self.tier = host.tier
        self.size = 0
        self.supply = CpusAndMemory(0, 0)
        self.ready = False
        self.maintenance_at = NEVER  # when it is to be empty for maintenance
        self.avoided: Mask = 0  # busy outside any run
        self.running: dict[int, Allocation] = {}
        self.reserved: dict[int, Allocation] = {}  # of jobs with a reservation here

        self.free: Mask = 0
        self.spare: Mask = 0  # free, or held by runs that yield
        self.reserved_mask: Mask = 0
        self.room: Rooms = {}
        self.spare_room: Rooms = {}  # once the runs that yield are gone
        self.has_amounts = False  # Someone here asked for more, or less, than comes with a slot.

    def recount(self) -> None:
        free = spare = (1 << self.size) - 1 & ~self.avoided
        reserved_mask, has_amounts = 0, False
        for holder in self.running.values():
            free &= ~holder.mask
            has_amounts = has_amounts or holder.job.has_amounts
            if not holder.job.yields:
                spare &= ~holder.mask
        for claim in self.reserved.values():
            reserved_mask |= claim.mask
            has_amounts = has_amounts or claim.job.has_amounts
        if has_amounts or self.has_amounts:
            shared = [stake for stake in self.running.values() if stake.is_shared]
            self.room = _rooms(shared)
            self.spare_room = _rooms(stake for stake in shared if not stake.job.yields)
        self.free, self.spare, self.reserved_mask, self.has_amounts = (
            free,
            spare,
            reserved_mask,
            has_amounts,
        )


def _rooms(stakes: Iterable[Allocation]) -> Rooms:
    rooms: Rooms = {}
    for stake in stakes:
        for gpu in stake.member.gpus:
            rooms[gpu] = rooms.get(gpu, WHOLE) - stake.member.gpu_part
    return rooms


class HostsByCount:
    """Host numbers filed under a count. Its order never depends on how it came to be."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._hosts: dict[int, Mask] = {}
        self._from: dict[int, Mask] = {}  # answers of `hosts_from`
        self.total = 0

    def file(self, number: int, count: int) -> None:
        before = self._counts.get(number, 0)
        if count == before:
            return
        self._counts[number] = count
        self.total += count - before
        self._from.clear()
        if before:
            self._hosts[before] ^= 1 << number
            if not self._hosts[before]:
                del self._hosts[before]
        if count:
            self._hosts[count] = self._hosts.get(count, 0) | 1 << number

    def hosts_from(self, least: int) -> Mask:
        found = self._from.get(least)
        if found is None:
            found = self._from[least] = sum([h for n, h in self._hosts.items() if n >= least])
        return found

    def at_least(self, least: int, highest_first: bool = False) -> Iterator[int]:
        for count in sorted(self._hosts, reverse=highest_first):
            if count >= least:
                yield from indices_of(self._hosts[count])


class SlotIndex:
    """Where the slots of one kind are: the free ones, or the spare ones."""

    def __init__(self, mask_of_kind: Callable[[Slots], Mask]) -> None:
        self.on = mask_of_kind
        self.unreserved = HostsByCount()  # counts those that no job has reserved
        self.with_reserved = HostsByCount()  # counts them all, on hosts where some are reserved
        self.shared = HostsByCount()  # the most that is left of any one shared GPU

    def file(self, slots: Slots, rooms: Rooms) -> None:
        mask = self.on(slots) if slots.ready else 0
        self.unreserved.file(slots.number, (mask & ~slots.reserved_mask).bit_count())
        if slots.reserved_mask or self.with_reserved.total:
            self.with_reserved.file(
                slots.number, mask.bit_count() if mask & slots.reserved_mask else 0
            )
        if rooms or self.shared.total:
            self.shared.file(slots.number, max(rooms.values(), default=0) if slots.ready else 0)
