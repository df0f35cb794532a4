"""Plays the world around the core: submits a trace's jobs, runs them, and reports their exits.

    schedule = simulate(read_cluster_file("cluster.toml"), read_trace("trace.csv"), Costs())

The core gets the events that it would get live. Its clock starts with the first of them, so
moving a whole trace in time changes no decision.
"""

import gc
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import Ending, Outcome
from tenure.schemas.limits import MAX_DECISIONS_PER_STEP
from tenure.schemas.units import Millis, amount_of
from tenure.services.policy.core import decide
from tenure.services.policy.explain.explainer import Explainer
from tenure.services.simulator.engine.event_queue import EventKind, EventQueue, PendingEvent
from tenure.services.simulator.engine.hosts import ProviderModel, RepairModel, simulated_health
from tenure.services.simulator.engine.stalls import CapWatch, StallWatch, has_caps
from tenure.services.simulator.faults import HostFault, TierFault
from tenure.services.simulator.schedule import (
    Costs,
    HostOutage,
    JobRecord,
    Promise,
    RefusedJob,
    RunRecord,
    Schedule,
)
from tenure.services.simulator.trace import TraceJob

STEPS_BETWEEN_REPORTS = 256
OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Most are kept, so a search for cycles finds little.
MAX_ENTRIES_PER_STEP = MAX_DECISIONS_PER_STEP + 1  # more than the core takes, so it alone cuts
BY = "the simulator"
_FOR_THE_PROVIDER = (d.Grow, d.AddHost, d.Shrink)

OnProgress = Callable[[int, Millis], None]  # jobs that are over, and time since the first came


class StopSimulation(Exception):
    """`on_progress` may raise this to get the schedule so far."""


def simulate(
    cluster_file: ClusterFile,
    trace: Sequence[TraceJob],
    costs: Costs,
    on_progress: OnProgress = lambda jobs, time: None,
    faults: Sequence[HostFault] = (),
    tier_faults: Sequence[TierFault] = (),
) -> Schedule:
    """Go on until every job has ended, or until those that are left never can."""
    thresholds = gc.get_threshold()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        world = _World(cluster_file, trace, faults, tier_faults, costs)
        with suppress(StopSimulation):
            world.play(on_progress)
        return world.schedule()
    finally:
        gc.set_threshold(*thresholds)


class _World:
    def __init__(
        self,
        cluster_file: ClusterFile,
        trace: Sequence[TraceJob],
        faults: Sequence[HostFault],
        tier_faults: Sequence[TierFault],
        costs: Costs,
    ) -> None:
        self.costs, self.cluster, self.agenda = costs, Cluster(), EventQueue()
        self.workshop = RepairModel(self.cluster, self.agenda)
        self.jobs: dict[int, JobRecord] = {}
        self.caps = CapWatch(self.cluster, self.jobs) if has_caps(cluster_file.config) else None
        self.running: dict[int, JobRecord] = {}
        self.refused: list[RefusedJob] = []
        self.total, self.over = len(trace), 0
        starts = chain((row.submit for row in trace), (fault.start for fault in faults))
        self.origin = self.now = min(starts, default=0)
        self.provider = ProviderModel(self.cluster, self.agenda, tier_faults, costs.boot_delay)
        self.wake_at: Millis | None = None
        self.stall = StallWatch(cluster_file.config, costs, self.origin)
        self._set_up(cluster_file)
        for notice in tier_faults:
            self.stall.expect(notice.until)
            if notice.count and notice.start >= self.origin:
                self.agenda.add(notice.start, EventKind.RECLAIM, notice)
        self._plan_submissions(trace)
        for fault in faults:
            self.agenda.add(fault.start, EventKind.FAULT, fault)

    def play(self, on_progress: OnProgress) -> None:
        steps = 0
        while self.over < self.total or self.provider.has_surplus:
            if (entries := self._advance()) is None:
                break
            if entries and isinstance(entries[0].subject, TierFault):
                self.provider.reclaim(entries[0].subject)
                self.agenda.put_back(entries[1:])
                continue
            self._step(entries)
            steps += 1
            if steps % STEPS_BETWEEN_REPORTS == 0:
                on_progress(self.over, self.now - self.origin)
                if self._has_stalled():
                    break

    def schedule(self) -> Schedule:
        for job in self.running.values():
            job.runs.pop()  # A run that never ended is no part of the schedule.
        why = ""
        if stuck := next(iter(self.cluster.live.values()), None):
            said = Explainer(self.cluster, self.now - self.origin).why(stuck).reason
            why = "" if stuck.run else said.replace(f"job {stuck.id} ", "It ", 1)
        jobs, rentals = list(self.jobs.values()), self.provider.close(self.now)
        return Schedule(jobs, self.refused, self.costs, self.workshop.outages, rentals, why)

    def _set_up(self, cluster_file: ClusterFile) -> None:
        policy = replace(cluster_file.config.policy, grace=self.costs.stop_delay)
        config = replace(cluster_file.config, policy=policy, health=simulated_health(cluster_file))
        events: list[e.Event] = [e.ConfigChanged(config, BY)]
        events += map(e.HostJoined, cluster_file.hosts)
        while events:
            answers, cycle, wake_at = decide(self.cluster, 0, events)
            for first, *_ in answers:
                if isinstance(first, d.Refuse) and first.refusal is not d.Refusal.REPEATED:
                    raise BadInput(first.reason)
            self._obey(cycle)  # A tier may keep hosts from the start.
            self.wake_at = None if wake_at is None else wake_at + self.origin
            events = events[len(answers) :]

    def _plan_submissions(self, trace: Sequence[TraceJob]) -> None:
        sound = []
        for row in trace:
            self.stall.expect(row.submit + (row.patience or 0))
            if fault := row.find_fault():
                self._refuse(row, fault)
            else:
                sound.append(row)
        self.agenda.add_submissions(sound)

    def _advance(self) -> list[PendingEvent] | None:
        """Move to the next instant and give what happens then; None if nothing ever will."""
        first, wake_at = self.agenda.first(), self.wake_at
        if first is not None and (wake_at is None or first.time < wake_at):
            self.now = first.time
            # Withdrawals wait for all else of their instant: a start at the last moment counts.
            last_kind = max(first.kind, EventKind.SUBMISSION)
        elif wake_at is not None:
            self.now, last_kind = wake_at, EventKind.SUBMISSION
        else:
            return None
        return self.agenda.take(self.now, last_kind, MAX_ENTRIES_PER_STEP)

    def _step(self, entries: list[PendingEvent]) -> None:
        verdict = decide(self.cluster, self.now - self.origin, list(map(self._event, entries)))
        self.wake_at = None if verdict.wake_at is None else verdict.wake_at + self.origin
        for entry, answer in zip(entries, verdict.answers, strict=False):
            if isinstance(entry.subject, TraceJob):
                self._submitted(entry.subject, answer[0])
            elif entry.kind is EventKind.WITHDRAWAL and isinstance(entry.subject, JobRecord):
                self._withdrawn(entry.subject)
            self._obey(answer)
        self._obey(verdict.cycle)
        self.agenda.put_back(entries[len(verdict.answers) :])
        if self.caps:
            self.caps.look(self.now - self.origin)
            self._doze()

    def _doze(self) -> None:
        """If all that is left waits for a cap, few of the core's reviews are worth making."""
        if self.running or self.wake_at is None or self.provider.has_surplus:
            return
        if self.wake_at > self.now and all(self.jobs[id].capped for id in self.cluster.live):
            self.wake_at = max(self.wake_at, self.stall.next_look_at_caps(self.now))

    def _event(self, entry: PendingEvent) -> e.Event:
        subject = entry.subject
        if isinstance(subject, TraceJob):
            return e.JobSubmitted(subject.request())
        if isinstance(subject, JobRecord):
            return _job_event(subject, entry)
        if isinstance(subject, HostFault):
            return self.workshop.strike(subject)
        if isinstance(subject, HostOutage):
            self.stall.expect(self.now)
            return self.workshop.finish(subject)
        assert not isinstance(subject, TierFault)
        return subject

    def _submitted(self, row: TraceJob, answer: d.Decision) -> None:
        if not isinstance(answer, d.Admit):
            self._refuse(row, answer.reason)
            return
        gpus = amount_of(answer.request.gpus * answer.gpu_part)
        job = self.jobs[answer.job] = JobRecord(row, answer.job, gpus, row.duration)
        job.pool = answer.pools[0]
        if row.patience is not None:
            self.agenda.add(row.submit + row.patience, EventKind.WITHDRAWAL, job)

    def _refuse(self, row: TraceJob, reason: str) -> None:
        self.refused.append(RefusedJob(row.name, reason))
        self.over += 1

    def _withdrawn(self, job: JobRecord) -> None:
        for promise in job.promises:
            promise.withdrawn = promise.start_by > self.now and not promise.faulted

    def _obey(self, decisions: Iterable[d.Decision]) -> None:
        for decision in decisions:
            if type(decision) is d.Place:
                self._start(self.jobs[decision.job], decision)
            elif type(decision) is d.EndRun:
                if decision.outcome is Outcome.LOST:
                    self._lose(self.jobs[decision.job])
                self._release(self.running.pop(decision.job))
            elif type(decision) is d.Leave and decision.ending is Ending.VANISHED:
                self._lose(self.jobs[decision.job])
            elif type(decision) is d.Finish:
                self.jobs[decision.job].ended = self.now
                self.over += 1
            elif type(decision) is d.Preempt:
                self._give_notice(self.jobs[decision.job])
            elif type(decision) is d.Reserve:
                promise = Promise(self.now, decision.start_by + self.origin)
                self.jobs[decision.job].promises.append(promise)
            elif type(decision) is d.Unreserve:
                self._unreserved(self.jobs[decision.job])
            elif type(decision) is d.Hold:
                job = self.jobs[decision.job]
                self.agenda.add(self.now, EventKind.RESUMPTION, job, len(job.runs))
            elif type(decision) is d.Repair or type(decision) is d.EndRepair:
                self.workshop.obey(decision, self.now)
            elif type(decision) is d.Stop and decision.outcome is Outcome.PREEMPTED:
                self._reclaim(self.jobs[decision.job])
            elif isinstance(decision, _FOR_THE_PROVIDER):
                self.provider.obey(decision, self.now)

    def _unreserved(self, job: JobRecord) -> None:
        """Only a promise that could still be kept is excused: any other counts as broken."""
        last_start = job.runs[-1].start if job.runs else -math.inf
        for promise in job.promises:
            if promise.made > last_start and promise.start_by >= self.now:
                promise.faulted = True

    def _start(self, job: JobRecord, place: d.Place) -> None:
        works_from = self.now + (self.costs.restart_cost if job.runs else 0)
        job.runs.append(RunRecord(place.members, self.now, works_from, works_from + job.work_left))
        self.running[job.id] = job
        self._plan_exit(job)

    def _give_notice(self, job: JobRecord) -> None:
        run = job.runs[-1]
        if run.end <= self.now or run.notice is not None:
            return  # Its exit is on its way already.
        run.notice, run.outcome = self.now, Outcome.PREEMPTED
        self._end_run(job, self.now + self.costs.stop_delay)

    def _reclaim(self, job: JobRecord) -> None:
        job.runs[-1].reclaimed = job.runs[-1].end > self.now
        self._give_notice(job)

    def _lose(self, job: JobRecord) -> None:
        """A gang dies with any of its hosts, and takes no time to leave the others."""
        run = job.runs[-1]
        run.outcome = Outcome.LOST
        if not run.reclaimed:  # If it was, its work ended with the notice.
            run.notice = None
        self._end_run(job, self.now)

    def _end_run(self, job: JobRecord, end: Millis) -> None:
        if job.runs[-1].end != end:
            job.runs[-1].end = end
            self._plan_exit(job)

    def _plan_exit(self, job: JobRecord) -> None:
        for rank in range(len(job.runs[-1].members)):
            self.agenda.add(job.runs[-1].end, EventKind.EXIT, job, len(job.runs), rank)

    def _release(self, job: JobRecord) -> None:
        if (work := job.runs[-1].work) and job.keeps_work_of(job.runs[-1]):
            job.work_left = max(0, job.work_left - work)
            self.stall.note_work(self.now)

    def _has_stalled(self) -> bool:
        return not self.workshop.is_busy and self.stall.has_stalled(self.now, self.running.values())


def _job_event(job: JobRecord, entry: PendingEvent) -> e.Event:
    if entry.kind is EventKind.WITHDRAWAL:
        return e.CancelRequested(job.id, job.row.user)
    if entry.kind is EventKind.RESUMPTION:
        return e.ReleaseRequested(job.id, BY)
    run = job.runs[-1]
    ending = Ending.EXITED if run.outcome is Outcome.FINISHED else Ending.STOPPED
    return e.RunExited(job.id, entry.run, run.members[entry.rank].host, ending, 0)
