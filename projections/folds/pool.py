"""A pool: slots that are shared as one, with their queue and their books.

Each method keeps the indexes true for one change to a job or host. The ledger aside, all of it
can be rebuilt from the jobs and hosts alone.
"""

from collections import Counter
from collections.abc import Iterator

from tenure.projections.folds.fair_share import Ledger
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.queue import Queue
from tenure.projections.folds.slots import HostsByCount, Mask, Slots, mask_of
from tenure.schemas.config import Config
from tenure.schemas.jobs import Member
from tenure.schemas.units import Millis


class Pool:
    def __init__(self, unit: str, config: Config) -> None:
        self.unit = unit  # "GPU" or "CPU"
        self.ledger = Ledger(config)
        self.hosts: dict[str, Slots] = {}
        self.numbered: list[Slots] = []
        self.sizes: Counter[int] = Counter()  # how many hosts have each size, ready or not
        self.by_size = HostsByCount()  # these three hold ready hosts only
        self.by_free = HostsByCount()
        self.by_spare = HostsByCount()
        self.budgeted = Queue()
        self.unallocated = Queue()
        self.reserved: dict[int, Job] = {}  # waiting, but out of the queue

    def set_host(self, name: str, size: int, ready: bool, now: Millis) -> None:
        if name not in self.hosts:
            self.hosts[name] = Slots(name, len(self.numbered))
            self.numbered.append(self.hosts[name])
        slots = self.hosts[name]
        self.sizes.update({size: 1})
        self.sizes -= {slots.size: 1, 0: self.sizes[0]}
        slots.size, slots.ready = size, ready
        self.by_size.file(slots.number, size if ready else 0)
        self._refile(slots)
        if self.by_size.total != self.ledger.capacity:
            self.ledger.set_capacity(self.by_size.total, now)

    def queue_of(self, job: Job) -> Queue:
        return self.budgeted if job.min_runtime else self.unallocated

    def claim(self, job: Job) -> None:
        self.reserved[job.id] = job
        for slots, mask in self.masks(job.promise.members):
            slots.claims[job.id] = job, mask
        for account in self.ledger.payers(job):
            account.promised += job.width

    def unclaim(self, job: Job) -> None:
        del self.reserved[job.id]
        for member in job.promise.members:
            del self.hosts[member.host].claims[job.id]
        for account in self.ledger.payers(job):
            account.promised -= job.width

    def hold(self, job: Job) -> None:
        for slots, mask in self.masks(job.running.members):
            slots.holders[job.id] = job, mask
            self._refile(slots)

    def note_stopping(self, job: Job) -> None:
        for member in job.running.members:
            self._refile(self.hosts[member.host])
        for account in self.ledger.payers(job):
            account.stopping += job.width

    def release(self, job: Job) -> None:
        for member in job.running.members:
            slots = self.hosts[member.host]
            del slots.holders[job.id]
            self._refile(slots)
        if job.running.notice is not None:
            for account in self.ledger.payers(job):
                account.stopping -= job.width

    def masks(self, members: tuple[Member, ...]) -> Iterator[tuple[Slots, Mask]]:
        for member in members:
            yield self.hosts[member.host], mask_of(member.gpus or member.cpus)

    def _refile(self, slots: Slots) -> None:
        free = spare = (1 << slots.size) - 1
        for job, mask in slots.holders.values():
            free &= ~mask
            if job.min_runtime and job.running.notice is None:
                spare &= ~mask
        slots.free, slots.spare = free, spare
        self.by_free.file(slots.number, free.bit_count() if slots.ready else 0)
        self.by_spare.file(slots.number, spare.bit_count() if slots.ready else 0)
