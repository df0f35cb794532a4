"""The whole state of a cluster. Only `transitions.apply` changes it."""

from bisect import bisect_left, insort
from collections import Counter, deque

from tenure.projections.fair_share.caps import CapsInForce
from tenure.projections.state.config import ConfigState
from tenure.projections.state.dependencies import Gates
from tenure.projections.state.fleet import Fleet
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool, Unit
from tenure.projections.state.queue import count_down
from tenure.projections.state.slots import Slots
from tenure.schemas.config.cluster import Config
from tenure.schemas.decisions import Call
from tenure.schemas.hosts import DEFAULT_POOL, Cause, HostState
from tenure.schemas.jobs import JobState
from tenure.schemas.units import WHOLE, Millis, Parts


class Cluster:
    def __init__(self) -> None:
        self.time: Millis = 0  # of the last decision
        self.decisions_at_time = 0  # at `time`, where a run of submissions counts as one
        self.config_state = ConfigState()
        self.hosts: dict[str, Host] = {}
        self.jobs: dict[int, Job] = {}  # the live ones, and those that ended lately
        self.last_job = 0
        self.calls: dict[int, Call] = {}  # to webhooks, that are still to be made
        self.last_call = 0
        self.last_token_change = (0, 0, False)  # its `TokenChanged.order`
        self.pools: dict[tuple[str, Unit], Pool] = {}  # in order of name; each has both units
        self.gates = Gates(self.jobs)
        self.caps = CapsInForce()
        self.fleet = Fleet()

        # The rest can be worked out from the above, and is kept for speed.
        self.config = Config()  # as it is in force
        self.leaves = dict.fromkeys(self.config.leaves())  # the budgets that take jobs
        self.queue_orders = self.config.orders()  # for every budget
        self.closed: list[str] = []  # budgets
        self.host_numbers = 0  # a bit for each number that a host has
        self.unhealthy_or_draining: set[str] = set()  # hosts, also those due for maintenance
        self.live: dict[int, Job] = {}  # queued or running, by rising id
        self.suspended: set[int] = set()  # the waiting jobs that have an image
        self.awaiting_caps: dict[int, Job] = {}  # reserved jobs that have victims for a cap
        self.ended: deque[Job] = deque()
        self.waiting: Counter[str] = Counter()  # jobs, by budget
        self.live_by_user: Counter[str] = Counter()
        self.calls_by_user: Counter[str] = Counter()
        self.keys: dict[tuple[str, str], Job] = {}  # by user and submission key
        self.ports: Counter[int] = Counter()  # the rendezvous ports of runs
        self.timers: list[tuple[Millis, int]] = []  # each `Job.timer` with its job's id, sorted
        self.open_pool(DEFAULT_POOL)

    @property
    def version(self) -> tuple[int, int, int]:
        """It differs after any decision that changes the cluster."""
        return self.time, self.decisions_at_time, self.last_job

    def open_pool(self, name: str) -> None:
        if (name, Unit.GPU) not in self.pools:
            new = {(name, unit): Pool(name, unit, self.config, self.jobs) for unit in Unit}
            pools = self.pools | new
            self.pools = dict(sorted(pools.items(), key=lambda item: item[0][0]))
            of_gpus, of_cpus = self.pools[name, Unit.GPU], self.pools[name, Unit.CPU]
            of_gpus.twin, of_cpus.twin = of_cpus, of_gpus

    def pools_for(self, gpus: int) -> list[Pool]:
        """The pools that have hosts, or can grow some, in the unit that such a job uses."""
        unit = Unit.of(gpus)
        return [pool for pool in self.pools.values() if pool.unit is unit and pool.exists]

    def pool_of(self, job: Job) -> Pool:
        """Where it runs or is promised a start, or else its first choice."""
        return self.pools[job.pool, Unit.of(job.request.gpus)]

    def choices_of(self, job: Job) -> list[Pool]:
        unit = Unit.of(job.request.gpus)
        return [self.pools[name, unit] for name in job.pools]

    def slots_of(self, host: str, unit: Unit) -> Slots:
        return self.pools[self.hosts[host].spec.pool, unit].hosts[host]

    def charge(self, job: Job, change: Parts) -> None:
        ledger = self.pool_of(job).ledger
        ledger.charge(job.user_key, self.time, change, job.debug, job.running.is_starved_or_wide)
        if self.caps.meters and job.min_runtime and job.request.gpus:
            self.caps.charge(job.budget, self.time, change)
        if job.request.roles and job.request.gpus:  # Its roles with no GPU count as CPU time.
            cpus = WHOLE * sum(len(member.cpus) for member in job.running.members)
            twin = self.pool_of(job).twin
            twin.ledger.charge(job.user_key, self.time, cpus if change > 0 else -cpus)

    def charge_for_stranding(self) -> None:
        for pool in self.pools.values():
            if pool.stranding.unsettled:
                pool.stranding.settle(self.time)

    def waiting_for_cap_of(self, victim: Job) -> Job | None:
        """The reserved job that is to have this run's room under a cap."""
        waiting = self.awaiting_caps.values()
        return next((job for job in waiting if victim.id in job.reserved.cap_victims), None)

    def gpus_held_by(self, budget: str, or_promised: bool = False) -> Parts:
        pools = (pool for pool in self.pools.values() if pool.unit is Unit.GPU)
        accounts = (pool.ledger.accounts[budget] for pool in pools)
        return sum(each.used.rate + (each.promised if or_promised else 0) for each in accounts)

    def running_on(self, host: str) -> list[Job]:
        ids = sorted({id for unit in Unit for id in self.slots_of(host, unit).running})
        return [self.jobs[id] for id in ids]

    def reserved_on(self, host: str) -> list[Job]:
        ids = sorted({id for unit in Unit for id in self.slots_of(host, unit).reserved})
        return [self.jobs[id] for id in ids]

    def host_state(self, name: str) -> HostState:
        host = self.hosts[name]
        if host.broken is not None:
            return HostState.BROKEN
        if host.repair is not None:  # It may be silent, as in a reboot.
            return HostState.REPAIRING
        if host.lost is not None:
            return HostState.LOST
        if host.ready:
            return HostState.READY
        return HostState.DRAINING if self.running_on(name) else HostState.DRAINED

    def is_being_emptied(self, host: Host) -> bool:
        """Whether its runs are preempted as their protection ends."""
        causes = host.drains.keys() - {Cause.SUSPECT}
        may_wait = self.config.health.wait_for_jobs and causes <= {Cause.FAULT, Cause.CHECK}
        return bool(causes) and not may_wait

    def empty_by(self, host: str, now: Millis) -> Millis | None:
        """When the last run will be gone from a host that is being emptied."""
        known, ends = self.hosts[host], [job.gone_by(now) for job in self.running_on(host)]
        if self.is_being_emptied(known):
            return max(ends, default=None)
        return max([known.maintenance.empty_by, *ends]) if known.maintenance else None


def start_waiting(cluster: Cluster, job: Job) -> None:
    """Indexes a waiting job: on its reserved hosts, in its pools' queues, or by its timer."""
    cluster.waiting[job.budget] += 1
    if job.reservation is not None:
        cluster.pool_of(job).reserve(job)
        if job.reservation.cap_victims:
            cluster.awaiting_caps[job.id] = job
        return
    job.pool = job.pools[0]
    set_timer(cluster, job)
    for pool in cluster.choices_of(job) if job.is_in_queue else ():
        pool.enqueue(job)


def stop_waiting(cluster: Cluster, job: Job) -> None:
    """Undoes `start_waiting`. Call it before changing anything that the job is indexed by."""
    if job.state is not JobState.QUEUED:
        return  # Its run has just been released.
    count_down(cluster.waiting, job.budget)
    if job.reservation is not None:
        cluster.pool_of(job).unreserve(job)
        cluster.awaiting_caps.pop(job.id, None)
    clear_timer(cluster, job)
    for pool in cluster.choices_of(job) if job.is_in_queue else ():
        pool.dequeue(job)


def set_timer(cluster: Cluster, job: Job) -> None:
    if (time := job.timer) is not None:
        insort(cluster.timers, (time, job.id))


def clear_timer(cluster: Cluster, job: Job) -> None:
    if (time := job.timer) is not None:
        del cluster.timers[bisect_left(cluster.timers, (time, job.id))]
