"""Faults under a baseline. Every policy empties a sick host in the same way as the core."""

from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.health import Condition
from tenure.schemas.jobs import Outcome
from tenure.schemas.units import Millis
from tenure.services.simulator.baselines.baseline import Baseline
from tenure.services.simulator.baselines.runs import Runs
from tenure.services.simulator.baselines.task import Task
from tenure.services.simulator.baselines.timetable import Turn
from tenure.services.simulator.faults import Fault
from tenure.services.simulator.schedule import Costs, Outage


class RunsWithOutages(Runs):
    def __init__(self, cluster: ClusterFile, costs: Costs, policy: type[Baseline]) -> None:
        super().__init__(cluster, costs, policy)
        self.outages: list[Outage] = []
        self.sick: dict[int, Outage] = {}
        self._numbers = {host.name: number for number, host in enumerate(cluster.hosts)}

    def strike(self, fault: Fault) -> None:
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

    def protection_ended(self, task: Task) -> None:
        if self.sick and any(host in self.sick for host in task.hosts):
            self.preempt(task)
        else:
            super().protection_ended(task)

    def leave_hosts(self, task: Task) -> None:
        hosts = task.hosts
        super().leave_hosts(task)
        for host in hosts:
            if host in self.sick:
                self._repair_if_empty(host)

    def _evict(self, task: Task, kind: Condition) -> None:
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

    def _close(self, host: int, fault: Fault) -> Outage:
        outage = self.sick[host] = Outage(fault.host, fault.start, fault.kind, 0)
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
        self.timetable.add(time, Turn.RETURN, self._open, host)

    def _open(self, host: int) -> None:
        if host in self.sick and self.sick[host].back == self.now:
            del self.sick[host]
            self.free.open(host)
            self.takeable.open(host)
            self._tell_policy()

    def _tell_policy(self) -> None:
        self.policy.hosts_changed()
        self.ask_for_decision()
