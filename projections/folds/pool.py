"""A pool: slots that are shared as one, with their queue and their books.

Each method keeps the indexes true for one change to a job or host. The ledger aside, all of it
can be rebuilt from the jobs and hosts alone.
"""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from tenure.projections.folds.fair_share import Ledger
from tenure.projections.folds.hosts import Host
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.outlook import Outlook, outlook_of
from tenure.projections.folds.queue import Queue
from tenure.projections.folds.slots import HostsByCount, Mask, Slots, Tier, mask_of
from tenure.schemas.config import ROOT, Config
from tenure.schemas.jobs import Member
from tenure.schemas.units import NEVER, Millis


class Pool:
    def __init__(self, unit: str, config: Config) -> None:
        self.unit = unit  # "GPU" or "CPU"
        self.ledger = Ledger(config)
        self.hosts: dict[str, Slots] = {}
        self.numbered: list[Slots] = []
        self.sizes: Counter[int] = Counter()  # how many hosts have each size, ready or not
        self.by_size = HostsByCount()  # these three hold ready hosts only
        self.free = Tier(attrgetter("free"))
        self.spare = Tier(attrgetter("spare"))

        self.budgeted = Queue()
        self.debug = Queue()  # these are in `budgeted` too
        self.unallocated = Queue()
        self.reserved: dict[int, Job] = {}  # waiting, but out of the queue
        self.running: dict[str, dict[int, Job]] = {ROOT: {}}  # by the budget of their turn
        self.runs = 0  # all that hold slots
        self.stopping: dict[int, Job] = {}  # told to leave, and no longer in `running`
        self.idle: dict[int, Job] = {}  # those of `running` that are idle on all their hosts
        self._outlooks: dict[int, Outlook] = {}

    def set_host(self, host: Host, size: int, avoided: Mask, now: Millis) -> None:
        name, ready = host.spec.name, host.ready
        if name not in self.hosts:
            self.hosts[name] = Slots(name, len(self.numbered))
            self.numbered.append(self.hosts[name])
        slots = self.hosts[name]
        self.sizes.update({size: 1})
        self.sizes -= {slots.size: 1, 0: self.sizes[0]}
        slots.size, slots.ready, slots.avoided = size, ready, avoided
        slots.closes = host.maintenance.empty_by if host.maintenance else NEVER
        self.by_size.file(slots.number, size if ready else 0)
        self._refile(slots)
        if self.by_size.total != self.ledger.capacity:
            self.ledger.set_capacity(self.by_size.total, now)

    def is_in_demand(self) -> bool:
        return bool(self.budgeted or self.unallocated or self.reserved or self.running[ROOT])

    def enqueue(self, job: Job) -> None:
        (self.budgeted if job.min_runtime else self.unallocated).add(job)
        if job.debug:
            self.debug.add(job)

    def dequeue(self, job: Job) -> None:
        (self.budgeted if job.min_runtime else self.unallocated).remove(job)
        if job.debug:
            self.debug.remove(job)

    def claim(self, job: Job) -> None:
        self.reserved[job.id] = job
        for slots, mask in self.masks(job.promise.members):
            slots.claims[job.id] = job, mask
            self._refile(slots)
        for account in self.ledger.payers(job):
            account.promised += job.width

    def unclaim(self, job: Job) -> None:
        del self.reserved[job.id]
        self._outlooks.pop(job.id, None)
        for member in job.promise.members:
            slots = self.hosts[member.host]
            del slots.claims[job.id]
            self._refile(slots)
        for account in self.ledger.payers(job):
            account.promised -= job.width

    def hold(self, job: Job) -> None:
        self.runs += 1
        self.running.setdefault(job.turn[0], {})[job.id] = job
        if job.running.idle_on and job.running.is_idle:
            self.idle[job.id] = job
        for slots, mask in self.masks(job.running.members):
            slots.holders[job.id] = job, mask
            self._refile(slots)

    def note_idleness(self, job: Job) -> None:
        self.idle.pop(job.id, None)
        if job.running.notice is None and job.running.is_idle:
            self.idle[job.id] = job
        for member in job.running.members:
            self._refile(self.hosts[member.host])

    def note_stopping(self, job: Job) -> None:
        self.stopping[job.id] = self.running[job.turn[0]].pop(job.id)
        self.note_idleness(job)
        for account in self.ledger.payers(job):
            account.stopping += job.width

    def release(self, job: Job) -> None:
        self.runs -= 1
        self.idle.pop(job.id, None)
        for member in job.running.members:
            slots = self.hosts[member.host]
            del slots.holders[job.id]
            self._refile(slots)
        if self.stopping.pop(job.id, None) is None:
            del self.running[job.turn[0]][job.id]
            return
        for account in self.ledger.payers(job):
            account.stopping -= job.width

    def outlook(self, job: Job) -> Outlook:
        """What stands between a job and the slots that it has reserved."""
        if job.id not in self._outlooks:
            self._outlooks[job.id] = outlook_of(job, self.hosts)
        return self._outlooks[job.id]

    def masks(self, members: tuple[Member, ...]) -> Iterator[tuple[Slots, Mask]]:
        for member in members:
            yield self.hosts[member.host], mask_of(member.gpus or member.cpus)

    def _refile(self, slots: Slots) -> None:
        free = spare = (1 << slots.size) - 1 & ~slots.avoided
        claimed = 0
        for job, mask in slots.holders.values():
            free &= ~mask
            if job.min_runtime and job.running.notice is None and not job.running.demoted:
                spare &= ~mask
        for job, mask in slots.claims.values():
            claimed |= mask
            self._outlooks.pop(job.id, None)
        slots.free, slots.spare, slots.claimed = free, spare, claimed
        self.free.file(slots)
        self.spare.file(slots)
