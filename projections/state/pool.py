"""One pool's GPUs, or its CPUs: the hosts, the queues, the runs and reservations, and the ledger.

Each method keeps the indexes true for one change to a job or a host. Apart from the ledger, a pool
can be rebuilt from the jobs and hosts alone.

A job belongs to the pool of its unit. If it has roles both with and without GPUs, it also has slots
in that pool's twin, which neither queues it nor counts it among its runs.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from operator import attrgetter
from typing import Any

from tenure.projections.fair_share.ledger import FairShareLedger
from tenure.projections.state.allocations import Allocation, Mask
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.projections.state.queue import Queue
from tenure.projections.state.slots import HostsByCount, SlotIndex, Slots, mask_of
from tenure.projections.state.stranding import Stranding
from tenure.schemas.config.cluster import ROOT, Config
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Member
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import NEVER, Millis


class Unit(StrEnum):
    GPU = "GPU"
    CPU = "CPU"  # for jobs that ask for no GPU

    @staticmethod
    def of(gpus: int) -> "Unit":
        return _GPU if gpus else _CPU

    def count_on(self, spec: HostSpec) -> int:
        return spec.gpus if self is Unit.GPU else spec.supply(with_gpus=False).cpus


_GPU, _CPU = Unit.GPU, Unit.CPU  # An enum is slow to look a member up in.


class ReservationStatus(Frozen, frozen=True):
    """Which runs still hold a reservation's slots, and until when."""

    job: Job
    start_by: Millis
    hosts: Mask  # of host numbers
    clear: bool  # No run is in the way.
    clear_by: Millis  # when the last run in the way can be gone
    victims: list[Job]  # the runs in the way that have not yet been told to stop, by id
    grace: Millis  # the longest `stop_time` among those
    stopping: list[Job]  # the other runs in the way, by id
    backfill_until: Millis  # Other jobs may use its slots if they can be gone by then.


def _reservation_status(
    job: Job, allocations: Iterable[tuple[Slots, Allocation]], jobs: Mapping[int, Job]
) -> ReservationStatus:
    numbers, runs, ends = 0, {id: jobs[id] for id in job.reserved.cap_victims}, []
    for slots, reserved in allocations:
        numbers |= 1 << slots.number
        is_plain = not (slots.has_amounts or job.reserved.victims)
        for running in slots.running.values():
            if running.mask & reserved.mask if is_plain else running.is_in_way_of(reserved):
                runs[running.job.id] = running.job
        for other in slots.reserved.values() if len(slots.reserved) > 1 else ():
            # A backfilled job with an earlier reservation here will be in the way too.
            start_by = other.job.reserved.start_by
            if start_by < job.reserved.start_by and other.clashes_with(reserved):
                ends.append(start_by + other.job.min_runtime + other.job.grace)
        if slots.twin.taken_by and slots.is_taken_by(reserved):
            runs |= {id: run.job for id, run in slots.twin.running.items()}
            ends += slots.twin.ends_of_reserved()
    ends += [run.gone_by(0) for run in runs.values()]
    victims = [runs[id] for id in sorted(runs) if runs[id].running.notice is None]
    start_by, clear_by = job.reserved.start_by, max(ends, default=0)
    return ReservationStatus(
        job=job,
        start_by=start_by,
        hosts=numbers,
        clear=not ends,
        clear_by=clear_by,
        victims=victims,
        grace=max((victim.stop_time for victim in victims), default=0),
        stopping=[runs[id] for id in sorted(runs) if runs[id].running.notice is not None],
        backfill_until=min(start_by - LAUNCH_ALLOWANCE, clear_by),
    )


def _by_unit(member: Member) -> list[Member]:
    with_gpus = [each for each in member.roles if each.gpus]
    without = [each for each in member.roles if not each.gpus]
    return [Member.of_roles(member.host, roles) for roles in (with_gpus, without) if roles]


class Pool:
    def __init__(self, name: str, unit: Unit, config: Config, jobs: Mapping[int, Job]) -> None:
        self.name = name
        self.unit = unit
        self.twin = self  # the same pool's other unit
        self.config = config.pool(name)
        self.ledger = FairShareLedger(config.budgets_in(name), config.policy.window)
        self.stranding = Stranding(self.ledger)
        self.hosts: dict[str, Slots] = {}
        self.numbered: dict[int, Slots] = {}
        self.by_size = HostsByCount()  # These three indexes have only ready hosts.
        self.free = SlotIndex(attrgetter("free"))
        self.spare = SlotIndex(attrgetter("spare"))

        self.budgeted = Queue()
        self.debug = Queue()  # These jobs are in `budgeted` too.
        self.unallocated = Queue()
        self.reserved: dict[int, Job] = {}  # waiting, but out of the queue
        self.running: dict[str, dict[int, Job]] = {ROOT: {}}  # by budget; ROOT if unallocated
        self.runs = 0  # all that hold slots
        self.stopping: dict[int, Job] = {}  # told to stop, and no longer in `running`
        self.idle: dict[int, Job] = {}  # those of `running` that are idle on all their hosts
        self.cache: dict[object, Any] = {}  # results that depend only on `config` and hosts' specs
        self._statuses: dict[int, ReservationStatus] = {}
        self._reserved_in_twin: dict[int, Job] = {}  # the twin's, that have reserved slots here
        self._jobs = jobs  # the cluster's, since a cap's victims may be in any pool

    @property
    def exists(self) -> bool:
        return bool(self.numbered or self.config.tiers)

    def configure(self, config: Config, now: Millis) -> None:
        self.config, self.cache = config.pool(self.name), {}
        self.ledger.configure(config.budgets_in(self.name), config.policy.window, now)

    def set_host(self, host: Host, now: Millis) -> None:
        spec, slots = host.spec, self.hosts.get(host.spec.name)
        if slots is None or slots.spec != spec:
            self.cache = {}
        slots = self.hosts[spec.name] = self.numbered[host.number] = slots or Slots(host)
        if twin := self.twin.hosts.get(spec.name):
            slots.twin, twin.twin = twin, slots
        slots.spec, slots.size, slots.ready = spec, self.unit.count_on(spec), host.ready
        slots.avoided = mask_of(host.avoided) if self.unit is Unit.GPU else 0
        slots.supply = spec.supply(with_gpus=self.unit is Unit.GPU)
        slots.links = spec.links if self.unit is Unit.GPU else ()
        slots.maintenance_at = host.maintenance.empty_by if host.maintenance else NEVER
        self._resize(slots, now)

    def drop_host(self, name: str, now: Millis) -> None:
        slots, self.cache = self.hosts[name], {}
        slots.ready = False
        self._resize(slots, now)
        del self.numbered[slots.number], self.hosts[name]

    def is_in_demand(self) -> bool:
        queued = self.budgeted.by_shape or self.unallocated.by_shape
        return bool(queued or self.reserved or self.running[ROOT])

    def enqueue(self, job: Job) -> None:
        (self.budgeted if job.min_runtime else self.unallocated).add(job)
        if job.min_runtime:
            self.stranding.add_waiting(job.user_key)
        if job.debug:
            self.debug.add(job)

    def dequeue(self, job: Job) -> None:
        (self.budgeted if job.min_runtime else self.unallocated).remove(job)
        if job.min_runtime:
            self.stranding.remove_waiting(job.user_key)
        if job.debug:
            self.debug.remove(job)

    def reserve(self, job: Job) -> None:
        self.reserved[job.id] = job
        self.stranding.add_waiting(job.user_key)
        for slots, allocation in self.allocations(job, job.reserved.members):
            # Searches read these in order, which must be the same after a snapshot.
            slots.reserved = dict(sorted((slots.reserved | {job.id: allocation}).items()))
            if self._pool_of(slots) is not self:
                self.twin._reserved_in_twin[job.id] = job
            self._reindex(slots)
        for account in self.ledger.payers(job.user_key):
            account.promised += job.parts

    def unreserve(self, job: Job) -> None:
        del self.reserved[job.id]
        self.stranding.remove_waiting(job.user_key)
        self.twin._reserved_in_twin.pop(job.id, None)
        self.forget_status(job)
        for slots in self._slots_of(job, job.reserved.members):
            del slots.reserved[job.id]
            self._reindex(slots)
        for account in self.ledger.payers(job.user_key):
            account.promised -= job.parts

    def occupy(self, job: Job) -> None:
        self.runs += 1
        self.add_run(job)
        for slots, allocation in self.allocations(job, job.running.members):
            slots.running[job.id] = allocation
        self.update_run(job)

    def update_run(self, job: Job) -> None:
        """Call it when a run has become idle, been demoted or extended, or been told to stop."""
        run = job.running
        self.idle.pop(job.id, None)
        if run.idle_on and run.notice is None and run.is_idle:
            self.idle[job.id] = job
        for slots in self._slots_of(job, run.members):
            self._reindex(slots)

    def release(self, job: Job) -> None:
        self.runs -= 1
        self.remove_run(job)
        self.idle.pop(job.id, None)
        for slots in self._slots_of(job, job.running.members):
            del slots.running[job.id]
            for reservation in (each.job.reserved for each in slots.reserved.values()):
                reservation.victims = tuple(id for id in reservation.victims if id != job.id)
            self._reindex(slots)

    def add_run(self, job: Job) -> None:
        if job.running.notice is None:
            self.running.setdefault(job.user_key[0], {})[job.id] = job
            return
        self.stopping[job.id] = job
        for account in self.ledger.payers(job.user_key):
            account.stopping += job.parts

    def remove_run(self, job: Job) -> None:
        if job.running.notice is None:
            del self.running[job.user_key[0]][job.id]
            return
        del self.stopping[job.id]
        for account in self.ledger.payers(job.user_key):
            account.stopping -= job.parts

    def reservation_status(self, job: Job) -> ReservationStatus:
        """The result is cached until something changes on one of the job's reserved hosts."""
        found = self._statuses.get(job.id)
        if found is None:
            own = self._slots_of(job, job.reserved.members)
            allocations = ((slots, slots.reserved[job.id]) for slots in own)
            found = self._statuses[job.id] = _reservation_status(job, allocations, self._jobs)
        return found

    def forget_status(self, job: Job) -> None:
        self._statuses.pop(job.id, None)
        self.twin._statuses.pop(job.id, None)

    def reservation_statuses(self) -> Iterable[ReservationStatus]:
        """Those of all that have slots here, in no order. Do not iterate past a decision."""
        if len(self._statuses) < len(self.reserved) + len(self._reserved_in_twin):
            for jobs in (self.reserved, self._reserved_in_twin):
                for id in jobs.keys() - self._statuses.keys():
                    self.reservation_status(jobs[id])
        return self._statuses.values()

    def allocations(self, job: Job, members: Iterable[Member]) -> list[tuple[Slots, Allocation]]:
        """One for each member or, if its roles have both GPUs and CPU slots, one in each unit."""
        if job.request.roles:
            members = [each for member in members for each in _by_unit(member)]
        return [
            (
                self.for_gpus(len(m.gpus)).hosts[m.host],
                Allocation(job, mask_of(m.gpus or m.cpus), m),
            )
            for m in members
        ]

    def for_gpus(self, gpus: int) -> "Pool":
        """This pool or its twin: the one whose slots a job or a role with so many GPUs uses."""
        return self if Unit.of(gpus) is self.unit else self.twin

    def _slots_of(self, job: Job, members: Iterable[Member]) -> list[Slots]:
        if job.request.roles:
            return [slots for slots, _ in self.allocations(job, members)]
        return [self.hosts[member.host] for member in members]

    def _pool_of(self, slots: Slots) -> "Pool":
        return self if self.hosts.get(slots.host) is slots else self.twin

    def _resize(self, slots: Slots, now: Millis) -> None:
        self.by_size.update(slots.number, slots.size if slots.ready else 0)
        self._reindex(slots)
        if self.by_size.total != self.ledger.capacity:
            self.ledger.set_capacity(self.by_size.total, now)

    def _reindex(self, slots: Slots) -> None:
        if self._pool_of(slots) is not self:
            self.twin._reindex(slots)
            return
        slots.recount()
        self.stranding.recount(slots)
        for reserved in slots.reserved.values():
            self.forget_status(reserved.job)
        self.free.update(slots, slots.shared_left)
        self.spare.update(slots, slots.spare_shared_left)
        if self.unit is _CPU:
            for job in slots.taken_by:
                self.twin.forget_status(job)
        elif slots.has_amounts or slots.twin.taken_by:
            self._note_who_takes(slots)

    def _note_who_takes(self, slots: Slots) -> None:
        """Closes a host's CPU slots while some job takes the host, and opens them afterwards."""
        held = slots.running | slots.reserved
        jobs = tuple(held[id].job for id in sorted(held) if slots.is_taken_by(held[id]))
        if jobs or slots.twin.taken_by:
            slots.twin.taken_by = jobs
            self.twin._reindex(slots.twin)
