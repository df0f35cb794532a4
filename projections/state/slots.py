"""One host's GPUs as bit masks, and indexes of hosts by how many they have available.

A *slot* is a GPU or, for jobs with no GPU, a CPU. A slot is *free* if no run has it, and *spare* if
it is free or its run yields: one that is unallocated, demoted or already stopping.

A job with whole GPUs may ask for more CPUs or memory than come with all of a host's. It then *takes
the host*: while it runs or is reserved there, no CPU slot is free or spare, and the runs that hold
those slots are in its way.
"""

from collections.abc import Callable, Iterable, Iterator

from tenure.projections.state.allocations import Allocation, Mask
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas.hosts import CpusAndMemory
from tenure.schemas.needs import Needs
from tenure.schemas.units import NEVER, WHOLE, Millis, Parts
from tenure.schemas.wording import natural_key

SharedLeft = dict[int, Parts]  # what is left of each GPU that is shared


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
    """One host's slots of one unit, with the runs and reservations that have them."""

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
        self.reserved: dict[int, Allocation] = {}
        self.twin = self  # the same host's slots of the other unit
        self.taken_by: tuple[Job, ...] = ()  # for CPU slots: the jobs that take the host, by id

        self.free: Mask = 0
        self.spare: Mask = 0
        self.reserved_mask: Mask = 0
        self.shared_left: SharedLeft = {}
        self.spare_shared_left: SharedLeft = {}  # once the runs that yield are gone
        self.has_amounts = False  # Some job here asked for more or less than comes with its slots.
        self.may_strand = False  # Some run here may keep others from slots that it does not hold.

    def with_room_for(self, part: Parts) -> Mask:
        """The free slots, and the shared GPUs of which this much is left."""
        return self.free | mask_of(gpu for gpu, left in self.shared_left.items() if left >= part)

    def is_taken_for(self, job: Job) -> bool:
        """Whether the job would take the host, if it had these slots."""
        return job.request.gpus > 0 and self._is_too_little_for(job.request.needs)

    def is_taken_by(self, allocation: Allocation) -> bool:
        return bool(allocation.member.gpus) and self._is_too_little_for(allocation.needs)

    def _is_too_little_for(self, needs: Needs) -> bool:
        return needs.exclusive or self.supply.is_less_than(needs.millicpus, needs.memory_mib)

    def jobs_waiting_for(self, run: Allocation) -> list[Job]:
        """The jobs whose reservations this run is in the way of."""
        jobs = [each.job for each in self.reserved.values() if run.is_in_way_of(each)]
        return jobs + [job for job in self.taken_by if job.reservation]

    def ends_of_reserved(self) -> list[Millis]:
        """When each reserved job can be gone again, if it starts at the last moment."""
        jobs = (each.job for each in self.reserved.values())
        return [job.reserved.start_by + job.min_runtime + job.grace for job in jobs]

    def recount(self) -> None:
        free = spare = 0 if self.taken_by else (1 << self.size) - 1 & ~self.avoided
        reserved_mask, has_amounts, is_uneven = 0, False, False
        for running in self.running.values():
            free &= ~running.mask
            has_amounts = has_amounts or running.job.has_amounts
            if not running.job.yields:
                spare &= ~running.mask
                needs = running.needs
                is_plain = not (needs.hosts or needs.host_packing or needs.labels)
                is_uneven = is_uneven or not is_plain or self.size % running.mask.bit_count() > 0
        for reserved in self.reserved.values():
            reserved_mask |= reserved.mask
            has_amounts = has_amounts or reserved.job.has_amounts
        if has_amounts or self.has_amounts:
            shared = [each for each in self.running.values() if each.is_shared]
            self.shared_left = _shared_left(shared)
            self.spare_shared_left = _shared_left(each for each in shared if not each.job.yields)
        self.free, self.spare = free, spare
        self.reserved_mask, self.has_amounts = reserved_mask, has_amounts
        self.may_strand = has_amounts or is_uneven


def _shared_left(allocations: Iterable[Allocation]) -> SharedLeft:
    left: SharedLeft = {}
    for each in allocations:
        for gpu in each.member.gpus:
            left[gpu] = left.get(gpu, WHOLE) - each.member.gpu_part
    return left


class HostsByCount:
    """Host numbers, indexed by a count. The order of iteration does not depend on past updates."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._hosts: dict[int, Mask] = {}
        self._from: dict[int, Mask] = {}  # answers of `hosts_from`
        self.total = 0

    def update(self, number: int, count: int) -> None:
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
    """Finds the ready hosts that have free slots or, in a second index, spare ones."""

    def __init__(self, slots_on: Callable[[Slots], Mask]) -> None:
        self.on = slots_on
        self.unreserved = HostsByCount()  # counts only slots that no job has reserved
        self.with_reserved = HostsByCount()  # counts all, on hosts where some are reserved
        self.shared = HostsByCount()  # the most that is left of any one shared GPU

    def update(self, slots: Slots, left: SharedLeft) -> None:
        mask = self.on(slots) if slots.ready else 0
        self.unreserved.update(slots.number, (mask & ~slots.reserved_mask).bit_count())
        if slots.reserved_mask or self.with_reserved.total:
            count = mask.bit_count() if mask & slots.reserved_mask else 0
            self.with_reserved.update(slots.number, count)
        if left or self.shared.total:
            self.shared.update(slots.number, max(left.values(), default=0) if slots.ready else 0)
