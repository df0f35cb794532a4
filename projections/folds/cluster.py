"""The whole state of a cluster. Only `transitions.apply` changes it."""

from collections import deque

from tenure.projections.folds.hosts import Host
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.pool import Pool
from tenure.schemas.config import Config
from tenure.schemas.decisions import CallPerson
from tenure.schemas.hosts import HostState
from tenure.schemas.units import Millis


class Cluster:
    def __init__(self) -> None:
        self.time: Millis = 0  # of the last decision
        self.burst = 0  # how many decisions were made at that time
        self.config = Config()
        self.hosts: dict[str, Host] = {}
        self.jobs: dict[int, Job] = {}  # the live ones, and those that ended lately
        self.last_job = 0
        self.calls: dict[int, CallPerson] = {}  # that are still to be made
        self.last_call = 0
        self.gpus = Pool("GPU", self.config)
        self.cpus = Pool("CPU", self.config)  # for jobs that ask for no GPU
        self.pools = (self.gpus, self.cpus)

        self.leaves = dict.fromkeys(self.config.leaves())
        self.live: dict[int, Job] = {}  # queued or running, by rising id
        self.ended: deque[Job] = deque()
        self.keys: dict[tuple[str, str], Job] = {}  # by user and key
        self.in_care: set[str] = set()  # hosts that are sick, drained, or due for maintenance
        self.alarms: list[tuple[Millis, int]] = []  # when a time limit or deferral ends; sorted

    def pool_for(self, gpus: int) -> Pool:
        return self.gpus if gpus else self.cpus

    def pool_of(self, job: Job) -> Pool:
        return self.gpus if job.request.gpus else self.cpus

    def running_on(self, host: str) -> list[Job]:
        holders = (pool.hosts[host].holders for pool in self.pools)
        return [self.jobs[id] for id in sorted(id for each in holders for id in each)]

    def reserved_on(self, host: str) -> list[Job]:
        claims = (pool.hosts[host].claims for pool in self.pools)
        return [self.jobs[id] for id in sorted(id for each in claims for id in each)]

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

    def empty_by(self, host: str, now: Millis) -> Millis | None:
        """When the last run will be gone from a host that is being emptied."""
        known, ends = self.hosts[host], [job.gone_by(now) for job in self.running_on(host)]
        if known.is_with_person or (known.drains and not self.config.health.wait_for_jobs):
            return max(ends, default=None)
        return max([known.maintenance.empty_by, *ends]) if known.maintenance else None
