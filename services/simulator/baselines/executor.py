"""Carries out a baseline's decisions, under the same rules as the core.

A preempted run gives up its GPUs at its notice, and is gone a stop delay or a dump later. That time
is known, so the run that replaces it is booked at once, with a start in the future. A sick host is
emptied as the core would empty it, whatever the policy.
"""

from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cache
from heapq import heappop, heappush
from itertools import count
from typing import Any

from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.hosts import Condition
from tenure.schemas.jobs import Member, Outcome
from tenure.schemas.units import Millis
from tenure.services.simulator.baselines.gpu_set import GpuSet, HostGpus, Mask, bits
from tenure.services.simulator.baselines.interface import Baseline, BaselineJob
from tenure.services.simulator.faults import HostFault
from tenure.services.simulator.schedule import Costs, HostOutage, ScheduledRun
from tenure.services.simulator.shares import leaf_shares
from tenure.services.simulator.trace import KeepsWork


class Phase(IntEnum):
    """The order within one instant. Withdrawals are last, so a job can start at its last moment."""

    EXIT = 0
    FAULT = 1
    RETURN = 2
    PROTECTION_END = 3
    SUBMISSION = 4
    DECISION = 5
    WITHDRAWAL = 6


class CallQueue:
    """Calls to make at later times."""

    def __init__(self) -> None:
        self._heap: list[tuple[Millis, Phase, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serials = count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, time: Millis, phase: Phase, call: Callable[..., None], *args: object) -> None:
        heappush(self._heap, (time, phase, next(self._serials), call, args))

    def pop(self) -> tuple[Millis, Callable[..., None], tuple[Any, ...]]:
        time, _, _, call, arguments = heappop(self._heap)
        return time, call, arguments


class BaselineExecutor:
    """Implements `BaselineCluster`."""

    def __init__(self, cluster: ClusterFile, costs: Costs, policy: type[Baseline]) -> None:
        self.hosts, self.costs, self.calls = cluster.hosts, costs, CallQueue()
        sizes = [host.gpus for host in cluster.hosts]
        self.free, self.attainable = GpuSet(sizes), GpuSet(sizes)
        self.quotas: Mapping[str, int] = {
            name: round(share * sum(sizes)) for name, share in leaf_shares(cluster.config).items()
        }
        self.now: Millis = 0
        self.last_work: Millis | None = None  # when a run last ended with work that was kept
        self.ended = 0  # jobs that have finished or been withdrawn
        self.waiting: set[BaselineJob] = set()
        self.on_host: list[dict[BaselineJob, Mask]] = [{} for _ in sizes]  # until a run is gone
        self.outages: list[HostOutage] = []
        self._sick: dict[int, HostOutage] = {}
        self._numbers = {host.name: number for number, host in enumerate(cluster.hosts)}
        self.policy = policy(self)
        self._decision_due = False
        self._member = cache(lambda host, mask: Member(self.hosts[host].name, tuple(bits(mask))))

    def enqueue(self, job: BaselineJob) -> None:
        record = job.record
        done = record.row.duration - record.work_left
        restart = self.costs.restore_time if record.is_suspended else self.costs.restart_cost
        job.next_run = max(0, job.estimate - done) + (restart if record.runs else 0)
        self.waiting.add(job)
        self.policy.add(job)
        if not record.runs and record.row.patience is not None:
            self.calls.add(job.last_start, Phase.WITHDRAWAL, self._withdraw, job)
        self._ask_for_decision()

    def start(self, job: BaselineJob, place: HostGpus, victims: Iterable[BaselineJob] = ()) -> None:
        start = self._free_at(place)
        if start > job.last_start:
            self._withdraw(job)
            return
        for victim in victims:
            self._preempt(victim)
        self._dequeue(job)
        self._book(job, place, start)
        self.policy.started(job)

    def start_fault(self, fault: HostFault) -> None:
        host = self._numbers[fault.host]
        outage = self._sick.get(host) or self._close(host, fault)
        outage.repair = max(outage.repair, fault.repair)
        if outage.back is not None:
            self._plan_return(host, max(outage.back, self.now + fault.repair))
            return
        if fault.kind is Condition.DEAD:
            outage.kind = Condition.DEAD
        for job in list(self.on_host[host]):
            self._evict(job, outage.kind)
        self._repair_if_empty(host)

    def _preempt(self, job: BaselineJob) -> None:
        run = job.record.runs[-1]
        run.notice, run.outcome = self.now, Outcome.PREEMPTED
        self._end_run(job, self.now + run.time_to_leave(self.costs))

    def _end_run(self, job: BaselineJob, end: Millis) -> None:
        self._vacate(job)
        job.record.runs[-1].end = end
        self.calls.add(end, Phase.EXIT, self._exit, job, job.record.runs[-1])

    def _vacate(self, job: BaselineJob) -> None:
        if job.place:
            self.policy.stopped(job)
            self.free.add(job.place)
            self.attainable.add(job.place)
            job.place, job.is_preemptible = (), False
            self._ask_for_decision()

    def _leave_hosts(self, job: BaselineJob) -> None:
        for host in job.hosts:
            del self.on_host[host][job]
            if host in self._sick:
                self._repair_if_empty(host)
        job.hosts = ()

    def _protected_until(self, job: BaselineJob) -> Millis:
        """A resumed run also works for as long as its preemption cost, so no policy thrashes."""
        run, is_resumed = job.record.runs[-1], len(job.record.runs) > 1
        overhead = run.time_to_leave(self.costs) + run.works_from - run.start if is_resumed else 0
        return max(run.start + max(1, job.record.row.min_runtime), run.works_from + overhead)

    def _ask_for_decision(self) -> None:
        if not self._decision_due:
            self._decision_due = True
            self.calls.add(self.now, Phase.DECISION, self._decide)

    def _decide(self) -> None:
        self._decision_due = False
        self.policy.decide()

    def _free_at(self, place: HostGpus) -> Millis:
        ends = (
            self._gone_at(other)
            for host, mask in place
            for other, held in self.on_host[host].items()
            if held & mask
        )
        return max(ends, default=self.now)

    def _gone_at(self, job: BaselineJob) -> Millis:
        """When its run will have left, if it has been preempted or is preempted now."""
        run = job.record.runs[-1]
        return self.now + run.time_to_leave(self.costs) if job.place else run.end

    def _book(self, job: BaselineJob, place: HostGpus, start: Millis) -> None:
        members = tuple(self._member(*each) for each in place)
        record = job.record
        may_suspend = record.row.keeps_work is KeepsWork.SUSPENDED and len(members) == 1
        restores = may_suspend and record.is_suspended
        run = record.start_run(
            members, start, self.costs, may_suspend=may_suspend, restores=restores
        )
        job.place, job.estimated_end = place, start + job.next_run
        job.hosts = tuple(host for host, _ in place)
        self.free.remove(place)
        self.attainable.remove(place)
        for host, mask in place:
            self.on_host[host][job] = mask
        self.calls.add(run.end, Phase.EXIT, self._exit, job, run)
        if (time := self._protected_until(job)) < run.end:
            self.calls.add(time, Phase.PROTECTION_END, self._end_protection, job, run)

    def _end_protection(self, job: BaselineJob, run: ScheduledRun) -> None:
        if not (job.place and job.record.runs[-1] is run):
            return
        if self._sick and any(host in self._sick for host in job.hosts):
            self._preempt(job)
        elif self.policy.may_preempt(job):
            job.is_preemptible = True
            self.attainable.add(job.place)
            self._ask_for_decision()

    def _exit(self, job: BaselineJob, run: ScheduledRun) -> None:
        record = job.record
        if not (job.hosts and record.runs[-1] is run and run.end == self.now):
            return  # A preemption or a fault has changed its end.
        self._vacate(job)
        self._leave_hosts(job)
        if record.end_run():
            self.last_work = self.now
        if run.outcome is Outcome.FINISHED:
            record.ended, self.ended = self.now, self.ended + 1
        else:
            self.enqueue(job)

    def _withdraw(self, job: BaselineJob) -> None:
        if job in self.waiting and not job.record.runs:
            self._dequeue(job)
            job.record.ended, self.ended = job.last_start, self.ended + 1
            self._ask_for_decision()

    def _dequeue(self, job: BaselineJob) -> None:
        self.waiting.remove(job)
        self.policy.remove(job)

    def _evict(self, job: BaselineJob, kind: Condition) -> None:
        run = job.record.runs[-1]
        if run.start >= self.now:  # It was booked, but its victims had not left yet.
            self._vacate(job)
            self._leave_hosts(job)
            job.record.runs.pop()
            self.enqueue(job)
        elif kind is Condition.DEAD:
            run.notice, run.outcome = None, Outcome.LOST
            self._end_run(job, self.now)
        elif job.place and self._protected_until(job) < self.now:
            self._preempt(job)

    def _close(self, host: int, fault: HostFault) -> HostOutage:
        outage = self._sick[host] = HostOutage(fault.host, fault.start, fault.kind, 0)
        self.outages.append(outage)
        self.free.close(host)
        self.attainable.close(host)
        self._hosts_changed()
        return outage

    def _repair_if_empty(self, host: int) -> None:
        outage = self._sick[host]
        if outage.empty is None and not self.on_host[host]:
            outage.empty = self.now
            self._plan_return(host, self.now + outage.repair)

    def _plan_return(self, host: int, time: Millis) -> None:
        self._sick[host].back = time
        self.calls.add(time, Phase.RETURN, self._open, host)

    def _open(self, host: int) -> None:
        if host in self._sick and self._sick[host].back == self.now:
            del self._sick[host]
            self.free.open(host)
            self.attainable.open(host)
            self._hosts_changed()

    def _hosts_changed(self) -> None:
        self.policy.hosts_changed()
        self._ask_for_decision()
