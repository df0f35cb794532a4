"""Plays the world around the core: submits a trace's jobs, runs them, and reports their exits.

    schedule = simulate(read_cluster_file("cluster.toml"), read_trace("trace.csv"), Costs())

The core gets the events that it would get live. Its clock starts at the first submission, so
moving a whole trace in time changes no decision.
"""

import gc
import math
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import Ending, JobRequest, Outcome
from tenure.schemas.limits import MAX_DECISIONS_PER_STEP
from tenure.schemas.units import MINUTE, Millis
from tenure.services.policy.core import decide
from tenure.services.simulator.agenda import Agenda, Entry, Kind
from tenure.services.simulator.schedule import (
    Costs,
    JobRecord,
    Promise,
    Refused,
    RunRecord,
    Schedule,
)
from tenure.services.simulator.trace import TraceJob

STALL_WINDOWS = 4  # With no work done for this long, no standing is left that could still change.
SHORTEST_STALL = 10 * MINUTE  # Not all of the policy's delays scale with the window.
STEPS_BETWEEN_REPORTS = 256
OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Most are kept, so a search for cycles finds little.
MAX_ENTRIES_PER_STEP = MAX_DECISIONS_PER_STEP + 1  # more than the core takes, so it alone cuts
BY = "the simulator"

OnProgress = Callable[[int, Millis], None]  # jobs that are over, and time since the first came


def simulate(
    cluster_file: ClusterFile,
    trace: Sequence[TraceJob],
    costs: Costs,
    on_progress: OnProgress = lambda jobs, time: None,
) -> Schedule:
    """Go on until every job has ended, or until those that are left never can."""
    thresholds = gc.get_threshold()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return _World(cluster_file, trace, costs).play(on_progress)
    finally:
        gc.set_threshold(*thresholds)


class _World:
    def __init__(self, cluster_file: ClusterFile, trace: Sequence[TraceJob], costs: Costs) -> None:
        self.costs, self.cluster, self.agenda = costs, Cluster(), Agenda()
        self.jobs: dict[int, JobRecord] = {}
        self.running: dict[int, JobRecord] = {}
        self.refused: list[Refused] = []
        self.total, self.over = len(trace), 0
        self.origin = self.now = min((row.submit for row in trace), default=0)
        self.wake_at: Millis | None = None
        # The last work so far, or the last submission or withdrawal to come.
        self.active_until = max((row.submit + (row.patience or 0) for row in trace), default=0)
        settled = max(STALL_WINDOWS * cluster_file.config.policy.window, SHORTEST_STALL)
        self.stall_after = settled + costs.stop_delay + costs.restart_cost
        self._set_up(cluster_file)
        for row in trace:
            self._plan_submission(row)

    def play(self, on_progress: OnProgress) -> Schedule:
        steps = 0
        while self.over < self.total and (entries := self._advance()) is not None:
            self._step(entries)
            steps += 1
            if steps % STEPS_BETWEEN_REPORTS == 0:
                on_progress(self.over, self.now - self.origin)
                if self._stalled():
                    break
        for job in self.running.values():
            job.runs.pop()  # A run that never ended is no part of the schedule.
        return Schedule(list(self.jobs.values()), self.refused, self.costs)

    def _set_up(self, cluster_file: ClusterFile) -> None:
        policy = replace(cluster_file.config.policy, grace=self.costs.stop_delay)
        events: list[e.Event] = [e.ConfigChanged(replace(cluster_file.config, policy=policy), BY)]
        events += map(e.HostJoined, cluster_file.hosts)
        while events:
            answers = decide(self.cluster, 0, events).answers
            for first, *_ in answers:
                if isinstance(first, d.Refuse) and first.refusal is not d.Refusal.REPEATED:
                    raise BadInput(first.reason)
            events = events[len(answers) :]

    def _plan_submission(self, row: TraceJob) -> None:
        if row.gpus <= 1 or row.gpus % 1 == 0:
            self.agenda.add(row.submit, Kind.SUBMISSION, row)
        else:
            whole = math.ceil(row.gpus)
            self._refuse(row, f"{row.gpus:g} GPUs is over one and not whole. Ask for {whole}.")

    def _advance(self) -> list[Entry] | None:
        """Move to the next instant and give what happens then; None if nothing ever will."""
        first, wake_at = self.agenda.first(), self.wake_at
        if first is not None and (wake_at is None or first.time < wake_at):
            self.now = first.time
            # Withdrawals wait for all else of their instant: a start at the last moment counts.
            last_kind = max(first.kind, Kind.SUBMISSION)
        elif wake_at is not None:
            self.now, last_kind = wake_at, Kind.SUBMISSION
        else:
            return None
        return self.agenda.take(self.now, last_kind, MAX_ENTRIES_PER_STEP)

    def _step(self, entries: list[Entry]) -> None:
        verdict = decide(self.cluster, self.now - self.origin, [_event(x) for x in entries])
        self.wake_at = None if verdict.wake_at is None else verdict.wake_at + self.origin
        for entry, answer in zip(entries, verdict.answers, strict=False):
            if isinstance(entry.job, TraceJob):
                self._submitted(entry.job, answer[0])
            elif entry.kind is Kind.WITHDRAWAL:
                self._withdrawn(entry.job)
            self._obey(answer)
        self._obey(verdict.cycle)
        self.agenda.put_back(entries[len(verdict.answers) :])

    def _submitted(self, row: TraceJob, answer: d.Decision) -> None:
        if not isinstance(answer, d.Admit):
            self._refuse(row, answer.reason)
            return
        job = self.jobs[answer.job] = JobRecord(row, answer.job, answer.request.gpus, row.duration)
        if row.patience is not None:
            self.agenda.add(row.submit + row.patience, Kind.WITHDRAWAL, job)

    def _refuse(self, row: TraceJob, reason: str) -> None:
        self.refused.append(Refused(row.name, reason))
        self.over += 1

    def _withdrawn(self, job: JobRecord) -> None:
        for promise in job.promises:
            promise.withdrawn = promise.start_by > self.now

    def _obey(self, decisions: Iterable[d.Decision]) -> None:
        for decision in decisions:
            if type(decision) is d.Place:
                self._start(self.jobs[decision.job], decision)
            elif type(decision) is d.Release:
                self._release(self.running.pop(decision.job))
            elif type(decision) is d.Finish:
                self.jobs[decision.job].ended = self.now
                self.over += 1
            elif type(decision) is d.Preempt:
                self._give_notice(self.jobs[decision.job])
            elif type(decision) is d.Reserve:
                promise = Promise(self.now, decision.start_by + self.origin)
                self.jobs[decision.job].promises.append(promise)

    def _start(self, job: JobRecord, place: d.Place) -> None:
        works_from = self.now + (self.costs.restart_cost if job.runs else 0)
        job.runs.append(RunRecord(place.members, self.now, works_from, works_from + job.work_left))
        self.running[job.id] = job
        self._plan_exit(job)

    def _give_notice(self, job: JobRecord) -> None:
        run = job.runs[-1]
        if run.end <= self.now or run.notice is not None:
            return  # Its exit is on its way already.
        planned = run.end
        run.notice, run.outcome = self.now, Outcome.PREEMPTED
        run.end = self.now + self.costs.stop_delay
        if run.end != planned:
            self._plan_exit(job)

    def _plan_exit(self, job: JobRecord) -> None:
        for rank in range(len(job.runs[-1].members)):
            self.agenda.add(job.runs[-1].end, Kind.EXIT, job, len(job.runs), rank)

    def _release(self, job: JobRecord) -> None:
        if work := job.runs[-1].work:
            job.work_left -= work
            self.active_until = max(self.active_until, self.now)

    def _stalled(self) -> bool:
        """No job is to come and none gets work done: they wait in vain, or only restart."""
        if self.now <= self.active_until + self.stall_after:
            return False
        runs = (job.runs[-1] for job in self.running.values())
        return not any(run.work and run.works_from <= self.now for run in runs)


def _event(entry: Entry) -> e.Event:
    job = entry.job
    if isinstance(job, TraceJob):
        gpus = math.ceil(job.gpus)  # A fraction of a GPU takes a whole one.
        request = JobRequest(job.user, gpus=gpus, budget=job.budget, min_runtime=job.min_runtime)
        return e.JobSubmitted(request)
    if entry.kind is Kind.WITHDRAWAL:
        return e.CancelRequested(job.id, job.row.user)
    run = job.runs[-1]
    ending = Ending.EXITED if run.notice is None else Ending.STOPPED
    return e.RunExited(job.id, entry.run, run.members[entry.rank].host, ending, 0)
