"""Carries out a baseline's decisions, under the rules that the core is held to.

A preempted run gives up its place at its notice, and is gone a stop delay later. That time is
known, so a run that takes the place is booked at once, with a start that lies ahead.
"""

from collections.abc import Iterable, Mapping
from functools import cache

from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.jobs import Member, Outcome
from tenure.schemas.units import Millis
from tenure.services.simulator.baselines.baseline import Baseline
from tenure.services.simulator.baselines.room import Mask, Place, Room, bits
from tenure.services.simulator.baselines.task import Task
from tenure.services.simulator.baselines.timetable import Timetable, Turn
from tenure.services.simulator.schedule import Costs, RunRecord
from tenure.services.simulator.shares import leaf_shares


class Runs:
    """A `Floor` on hosts that stay well."""

    def __init__(self, cluster: ClusterFile, costs: Costs, policy: type[Baseline]) -> None:
        self.hosts, self.costs, self.timetable = cluster.hosts, costs, Timetable()
        sizes = [host.gpus for host in cluster.hosts]
        self.free, self.takeable = Room(sizes), Room(sizes)
        self.quotas: Mapping[str, int] = {
            name: round(share * sum(sizes)) for name, share in leaf_shares(cluster.config).items()
        }
        self.now: Millis = 0
        self.last_work: Millis | None = None  # when a run last ended with work that was kept
        self.over = 0  # jobs that have finished or been withdrawn
        self.waiting: set[Task] = set()
        self.on_host: list[dict[Task, Mask]] = [{} for _ in sizes]  # until a run is gone
        self.policy = policy(self)
        self._decision_due = False
        self._member = cache(lambda host, mask: Member(self.hosts[host].name, tuple(bits(mask))))

    def enqueue(self, task: Task) -> None:
        job = task.job
        done = job.row.duration - job.work_left
        task.needs = max(0, task.estimate - done) + (self.costs.restart_cost if job.runs else 0)
        self.waiting.add(task)
        self.policy.add(task)
        if not job.runs and job.row.patience is not None:
            self.timetable.add(task.gives_up, Turn.WITHDRAWAL, self._withdraw, task)
        self.ask_for_decision()

    def ask_for_decision(self) -> None:
        if not self._decision_due:
            self._decision_due = True
            self.timetable.add(self.now, Turn.DECISION, self._decide)

    def start(self, task: Task, place: Place, victims: Iterable[Task] = ()) -> None:
        start = self._clear_at(place)
        if start > task.gives_up:
            self._withdraw(task)
            return
        for victim in victims:
            self.preempt(victim)
        self._dequeue(task)
        self._book(task, place, start)
        self.policy.started(task)

    def preempt(self, task: Task) -> None:
        run = task.job.runs[-1]
        run.notice, run.outcome = self.now, Outcome.PREEMPTED
        self.end_run(task, self.now + self.costs.stop_delay)

    def end_run(self, task: Task, end: Millis) -> None:
        self.vacate(task)
        task.job.runs[-1].end = end
        self.timetable.add(end, Turn.EXIT, self._exit, task, task.job.runs[-1])

    def vacate(self, task: Task) -> None:
        if task.place:
            self.policy.stopped(task)
            self.free.add(task.place)
            self.takeable.add(task.place)
            task.place, task.exposed = (), False
            self.ask_for_decision()

    def leave_hosts(self, task: Task) -> None:
        for host in task.hosts:
            del self.on_host[host][task]
        task.hosts = ()

    def protection_ended(self, task: Task) -> None:
        if self.policy.expose(task):
            task.exposed = True
            self.takeable.add(task.place)
            self.ask_for_decision()

    def protected_until(self, task: Task) -> Millis:
        """A resumed run also works for as long as its preemption cost, so no policy thrashes."""
        run, costs = task.job.runs[-1], self.costs
        paid = costs.stop_delay + costs.restart_cost if len(task.job.runs) > 1 else 0
        return max(run.start + max(1, task.job.row.min_runtime), run.works_from + paid)

    def _decide(self) -> None:
        self._decision_due = False
        self.policy.decide()

    def _clear_at(self, place: Place) -> Millis:
        ends = (
            other.job.runs[-1].end if not other.place else self.now + self.costs.stop_delay
            for host, mask in place
            for other, held in self.on_host[host].items()
            if held & mask
        )
        return max(ends, default=self.now)

    def _book(self, task: Task, place: Place, start: Millis) -> None:
        job, members = task.job, tuple(self._member(*each) for each in place)
        works_from = start + (self.costs.restart_cost if job.runs else 0)
        job.runs.append(run := RunRecord(members, start, works_from, works_from + job.work_left))
        task.place, task.ends = place, start + task.needs
        task.hosts = tuple(host for host, _ in place)
        self.free.remove(place)
        self.takeable.remove(place)
        for host, mask in place:
            self.on_host[host][task] = mask
        self.timetable.add(run.end, Turn.EXIT, self._exit, task, run)
        if (time := self.protected_until(task)) < run.end:
            self.timetable.add(time, Turn.EXPOSURE, self._expose, task, run)

    def _expose(self, task: Task, run: RunRecord) -> None:
        if task.place and task.job.runs[-1] is run:
            self.protection_ended(task)

    def _exit(self, task: Task, run: RunRecord) -> None:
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

    def _withdraw(self, task: Task) -> None:
        if task in self.waiting and not task.job.runs:
            self._dequeue(task)
            task.job.ended, self.over = task.gives_up, self.over + 1
            self.ask_for_decision()

    def _dequeue(self, task: Task) -> None:
        self.waiting.remove(task)
        self.policy.remove(task)
