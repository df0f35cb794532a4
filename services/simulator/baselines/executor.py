"""A baseline's clock: calls to make at later times."""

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
from tenure.services.simulator.schedule import Costs, HostOutage, RunRecord
from tenure.services.simulator.shares import leaf_shares


class Phase(IntEnum):
    """The order within one instant. A job may still start at the last instant of its patience."""

    EXIT = 0
    FAULT = 1
    RETURN = 2
    EXPOSURE = 3
    SUBMISSION = 4
    DECISION = 5
    WITHDRAWAL = 6


class CallQueue:
    def __init__(self) -> None:
        self._heap: list[tuple[Millis, Phase, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serials = count()

    def __bool__(self) -> bool:
        return bool(self._heap)

    def add(self, time: Millis, turn: Phase, call: Callable[..., None], *arguments: object) -> None:
        heappush(self._heap, (time, turn, next(self._serials), call, arguments))

    def pop(self) -> tuple[Millis, Callable[..., None], tuple[Any, ...]]:
        time, _, _, call, arguments = heappop(self._heap)
        return time, call, arguments


# MERGED: Carries out a baseline's decisions, under the rules that the core is held to.
# MERGED:
# MERGED: A preempted run gives up its place at its notice, and is gone a stop delay later. That time is
# MERGED: known, so a run that takes the place is booked at once, with a start that lies ahead.


class Runs:
    """A `Floor` on hosts that stay well."""

    def __init__(self, cluster: ClusterFile, costs: Costs, policy: type[Baseline]) -> None:
        self.hosts, self.costs, self.timetable = cluster.hosts, costs, CallQueue()
        sizes = [host.gpus for host in cluster.hosts]
        self.free, self.takeable = GpuSet(sizes), GpuSet(sizes)
        self.quotas: Mapping[str, int] = {
            name: round(share * sum(sizes)) for name, share in leaf_shares(cluster.config).items()
        }
        self.now: Millis = 0
        self.last_work: Millis | None = None  # when a run last ended with work that was kept
        self.over = 0  # jobs that have finished or been withdrawn
        self.waiting: set[BaselineJob] = set()
        self.on_host: list[dict[BaselineJob, Mask]] = [{} for _ in sizes]  # until a run is gone
        self.policy = policy(self)
        self._decision_due = False
        self._member = cache(lambda host, mask: Member(self.hosts[host].name, tuple(bits(mask))))

    def enqueue(self, task: BaselineJob) -> None:
        job = task.job
        done = job.row.duration - job.work_left
        task.needs = max(0, task.estimate - done) + (self.costs.restart_cost if job.runs else 0)
        self.waiting.add(task)
        self.policy.add(task)
        if not job.runs and job.row.patience is not None:
            self.timetable.add(task.gives_up, Phase.WITHDRAWAL, self._withdraw, task)
        self.ask_for_decision()

    def ask_for_decision(self) -> None:
        if not self._decision_due:
            self._decision_due = True
            self.timetable.add(self.now, Phase.DECISION, self._decide)

    def start(
        self, task: BaselineJob, place: HostGpus, victims: Iterable[BaselineJob] = ()
    ) -> None:
        start = self._clear_at(place)
        if start > task.gives_up:
            self._withdraw(task)
            return
        for victim in victims:
            self.preempt(victim)
        self._dequeue(task)
        self._book(task, place, start)
        self.policy.started(task)

    def preempt(self, task: BaselineJob) -> None:
        run = task.job.runs[-1]
        run.notice, run.outcome = self.now, Outcome.PREEMPTED
        self.end_run(task, self.now + self.costs.stop_delay)

    def end_run(self, task: BaselineJob, end: Millis) -> None:
        self.vacate(task)
        task.job.runs[-1].end = end
        self.timetable.add(end, Phase.EXIT, self._exit, task, task.job.runs[-1])

    def vacate(self, task: BaselineJob) -> None:
        if task.place:
            self.policy.stopped(task)
            self.free.add(task.place)
            self.takeable.add(task.place)
            task.place, task.exposed = (), False
            self.ask_for_decision()

    def leave_hosts(self, task: BaselineJob) -> None:
        for host in task.hosts:
            del self.on_host[host][task]
        task.hosts = ()

    def protection_ended(self, task: BaselineJob) -> None:
        if self.policy.expose(task):
            task.exposed = True
            self.takeable.add(task.place)
            self.ask_for_decision()

    def protected_until(self, task: BaselineJob) -> Millis:
        """A resumed run also works for as long as its preemption cost, so no policy thrashes."""
        run, costs = task.job.runs[-1], self.costs
        paid = costs.stop_delay + costs.restart_cost if len(task.job.runs) > 1 else 0
        return max(run.start + max(1, task.job.row.min_runtime), run.works_from + paid)

    def _decide(self) -> None:
        self._decision_due = False
        self.policy.decide()

    def _clear_at(self, place: HostGpus) -> Millis:
        ends = (
            other.job.runs[-1].end if not other.place else self.now + self.costs.stop_delay
            for host, mask in place
            for other, held in self.on_host[host].items()
            if held & mask
        )
        return max(ends, default=self.now)

    def _book(self, task: BaselineJob, place: HostGpus, start: Millis) -> None:
        job, members = task.job, tuple(self._member(*each) for each in place)
        works_from = start + (self.costs.restart_cost if job.runs else 0)
        job.runs.append(run := RunRecord(members, start, works_from, works_from + job.work_left))
        task.place, task.ends = place, start + task.needs
        task.hosts = tuple(host for host, _ in place)
        self.free.remove(place)
        self.takeable.remove(place)
        for host, mask in place:
            self.on_host[host][task] = mask
        self.timetable.add(run.end, Phase.EXIT, self._exit, task, run)
        if (time := self.protected_until(task)) < run.end:
            self.timetable.add(time, Phase.EXPOSURE, self._expose, task, run)

    def _expose(self, task: BaselineJob, run: RunRecord) -> None:
        if task.place and task.job.runs[-1] is run:
            self.protection_ended(task)

    def _exit(self, task: BaselineJob, run: RunRecord) -> None:
        job = task.job
        if not (task.hosts and job.runs[-1] is run and run.end == self.now):
            return  # A preemption or a fault has overtaken it.
        self.vacate(task)
        self.leave_hosts(task)
        if run.work and job.keeps_work_of(run):
            job.work_left -= run.work
            self.last_work = self.now
        if run.outcome is Outcome.FINISHED:
            job.ended, self.over = self.now, self.over + 1
        else:
            self.enqueue(task)

    def _withdraw(self, task: BaselineJob) -> None:
        if task in self.waiting and not task.job.runs:
            self._dequeue(task)
            task.job.ended, self.over = task.gives_up, self.over + 1
            self.ask_for_decision()

    def _dequeue(self, task: BaselineJob) -> None:
        self.waiting.remove(task)
        self.policy.remove(task)


# MERGED: Faults under a baseline. Every policy empties a sick host in the same way as the core.


class RunsWithOutages(Runs):
    def __init__(self, cluster: ClusterFile, costs: Costs, policy: type[Baseline]) -> None:
        super().__init__(cluster, costs, policy)
        self.outages: list[HostOutage] = []
        self.sick: dict[int, HostOutage] = {}
        self._numbers = {host.name: number for number, host in enumerate(cluster.hosts)}

    def strike(self, fault: HostFault) -> None:
        host = self._numbers[fault.host]
        outage = self.sick.get(host) or self._close(host, fault)
        outage.repair = max(outage.repair, fault.repair)
        if outage.back is not None:
            self._plan_return(host, max(outage.back, self.now + fault.repair))
            return
        if fault.kind is Condition.DEAD:
            outage.kind = Condition.DEAD
        for task in list(self.on_host[host]):
            self._evict(task, outage.kind)
        self._repair_if_empty(host)

    def protection_ended(self, task: BaselineJob) -> None:
        if self.sick and any(host in self.sick for host in task.hosts):
            self.preempt(task)
        else:
            super().protection_ended(task)

    def leave_hosts(self, task: BaselineJob) -> None:
        hosts = task.hosts
        super().leave_hosts(task)
        for host in hosts:
            if host in self.sick:
                self._repair_if_empty(host)

    def _evict(self, task: BaselineJob, kind: Condition) -> None:
        run = task.job.runs[-1]
        if run.start >= self.now:  # It was still waiting for its place to clear.
            self.vacate(task)
            self.leave_hosts(task)
            task.job.runs.pop()
            self.enqueue(task)
        elif kind is Condition.DEAD:
            run.notice, run.outcome = None, Outcome.LOST
            self.end_run(task, self.now)
        elif task.place and self.protected_until(task) < self.now:
            self.preempt(task)

    def _close(self, host: int, fault: HostFault) -> HostOutage:
        outage = self.sick[host] = HostOutage(fault.host, fault.start, fault.kind, 0)
        self.outages.append(outage)
        self.free.close(host)
        self.takeable.close(host)
        self._tell_policy()
        return outage

    def _repair_if_empty(self, host: int) -> None:
        outage = self.sick[host]
        if outage.empty is None and not self.on_host[host]:
            outage.empty = self.now
            self._plan_return(host, self.now + outage.repair)

    def _plan_return(self, host: int, time: Millis) -> None:
        self.sick[host].back = time
        self.timetable.add(time, Phase.RETURN, self._open, host)

    def _open(self, host: int) -> None:
        if host in self.sick and self.sick[host].back == self.now:
            del self.sick[host]
            self.free.open(host)
            self.takeable.open(host)
            self._tell_policy()

    def _tell_policy(self) -> None:
        self.policy.hosts_changed()
        self.ask_for_decision()
