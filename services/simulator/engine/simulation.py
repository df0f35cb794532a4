"""Simulates a trace under the real core: submits its jobs, runs them, and reports their exits.

    schedule = simulate(read_cluster_file("cluster.toml"), read_trace("trace.csv"), Costs())

The core gets the same events as it would live. Its clock starts at the first of them, so moving a
whole trace in time changes no decision.
"""

import gc
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, Outcome
from tenure.schemas.limits import MAX_DECISIONS_PER_STEP
from tenure.schemas.units import Millis, amount_of
from tenure.services.policy.core import decide
from tenure.services.policy.explain.explainer import Explainer
from tenure.services.simulator.engine import saving
from tenure.services.simulator.engine.event_queue import EventKind, EventQueue, PendingEvent
from tenure.services.simulator.engine.hosts import ProviderModel, RepairModel, simulated_health
from tenure.services.simulator.engine.stalls import CapWatch, StallWatch, has_caps
from tenure.services.simulator.faults import HostFault, TierFault
from tenure.services.simulator.schedule import (
    Costs,
    HostOutage,
    Promise,
    RefusedJob,
    Schedule,
    ScheduledJob,
)
from tenure.services.simulator.trace import KeepsWork, TraceJob

STEPS_BETWEEN_REPORTS = 256
OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Most objects are kept, so collecting often is wasted.
MAX_DUE_PER_STEP = MAX_DECISIONS_PER_STEP + 1  # So only the core cuts a step short.
BY = "the simulator"
_PROVIDER_DECISIONS = (d.Grow, d.AddHost, d.Shrink)

OnProgress = Callable[[int, Millis], None]  # takes the jobs that have ended, and the time simulated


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
        engine = _Engine(cluster_file, trace, faults, tier_faults, costs)
        with suppress(StopSimulation):
            engine.run(on_progress)
        return engine.schedule()
    finally:
        gc.set_threshold(*thresholds)


class _Engine:
    """Its times are on the trace's clock. The core's clock is 0 at `origin`."""

    def __init__(
        self,
        cluster_file: ClusterFile,
        trace: Sequence[TraceJob],
        faults: Sequence[HostFault],
        tier_faults: Sequence[TierFault],
        costs: Costs,
    ) -> None:
        self.costs, self.cluster, self.queue = costs, Cluster(), EventQueue()
        self.repairs = RepairModel(self.cluster, self.queue)
        self.jobs: dict[int, ScheduledJob] = {}
        self.caps = CapWatch(self.cluster, self.jobs) if has_caps(cluster_file.config) else None
        self.running: dict[int, ScheduledJob] = {}
        self.refused: list[RefusedJob] = []
        self.total, self.ended = len(trace), 0
        starts = chain((row.submit for row in trace), (fault.start for fault in faults))
        self.origin = self.now = min(starts, default=0)
        self.provider = ProviderModel(self.cluster, self.queue, tier_faults, costs.boot_delay)
        self.wake_at: Millis | None = None
        self.stall = StallWatch(cluster_file.config, costs, self.origin)
        self.suspends = any(row.keeps_work is KeepsWork.SUSPENDED for row in trace)
        self._set_up(cluster_file)
        for shortage in tier_faults:
            self.stall.expect(shortage.until)
            if shortage.count and shortage.start >= self.origin:
                self.queue.add(shortage.start, EventKind.RECLAIM, shortage)
        self._plan_submissions(trace)
        for fault in faults:
            self.queue.add(fault.start, EventKind.FAULT, fault)

    def run(self, on_progress: OnProgress) -> None:
        steps = 0
        while self.ended < self.total or self.provider.has_surplus:
            if (due := self._advance()) is None:
                break
            if due and isinstance(due[0].subject, TierFault):
                self.provider.reclaim(due[0].subject)
                self.queue.put_back(due[1:])
                continue
            self._step(due)
            steps += 1
            if steps % STEPS_BETWEEN_REPORTS == 0:
                on_progress(self.ended, self.now - self.origin)
                has_stalled = self.stall.has_stalled(self.now, self.running.values())
                if has_stalled and not self.repairs.is_repairing:
                    break

    def schedule(self) -> Schedule:
        for job in self.jobs.values():
            if job.ended is None:
                self._leave_out_unfinished(job)
        why = ""
        left = (job for job in self.cluster.live.values() if not self.jobs[job.id].is_held)
        if (stuck := next(left, None)) and not stuck.run:
            explainer = Explainer(self.cluster, self.now - self.origin)
            why = explainer.why_waiting(stuck, "It waits for").reason  # The trace has no ids.
        jobs, rentals = list(self.jobs.values()), self.provider.close(self.now)
        return Schedule(jobs, self.refused, self.costs, self.repairs.outages, rentals, why)

    def _leave_out_unfinished(self, job: ScheduledJob) -> None:
        """A run that never ended is not part of the schedule, nor is a promise that it kept.

        Nor is a promise that was still open. Either would look broken, for lack of a start.
        """
        start = job.runs.pop().start if job.id in self.running else self.now
        last = job.runs[-1].start if job.runs else -math.inf
        job.promises = [p for p in job.promises if not last < p.made <= start <= p.start_by]

    def _set_up(self, cluster_file: ClusterFile) -> None:
        policy = replace(cluster_file.config.policy, grace=self.costs.stop_delay)
        config = replace(cluster_file.config, policy=policy, health=simulated_health(cluster_file))
        config = replace(config, suspend=saving.suspend_settings(config.suspend, self.costs))
        events: list[e.Event] = [e.ConfigChanged(config, BY)]
        events += map(self._joined, cluster_file.hosts)
        while events:
            answers, cycle, wake_at = decide(self.cluster, 0, events)
            for first, *_ in answers:
                if isinstance(first, d.Refuse) and first.refusal is not d.Refusal.REPEATED:
                    raise BadInput(first.reason)
            self._apply(cycle)  # A tier may keep hosts from the start.
            self.wake_at = None if wake_at is None else wake_at + self.origin
            events = events[len(answers) :]

    def _joined(self, host: HostSpec) -> e.HostJoined:
        return e.HostJoined(saving.able_to_suspend(host) if self.suspends else host)

    def _plan_submissions(self, trace: Sequence[TraceJob]) -> None:
        valid = []
        for row in trace:
            self.stall.expect(row.submit + (row.patience or 0))
            if fault := row.find_fault():
                self._refuse(row, fault)
            else:
                valid.append(row)
        self.queue.add_submissions(valid)

    def _advance(self) -> list[PendingEvent] | None:
        """Move to the next instant, and return its events. None if nothing will ever happen."""
        first, wake_at = self.queue.first(), self.wake_at
        if first is not None and (wake_at is None or first.time < wake_at):
            self.now = first.time
            # Withdrawals get a later step, so that a job can still start at its last moment.
            last_kind = max(first.kind, EventKind.SUBMISSION)
        elif wake_at is not None:
            self.now, last_kind = wake_at, EventKind.SUBMISSION
        else:
            return None
        return self.queue.take(self.now, last_kind, MAX_DUE_PER_STEP)

    def _step(self, due: list[PendingEvent]) -> None:
        result = decide(self.cluster, self.now - self.origin, list(map(self._event, due)))
        self.wake_at = None if result.wake_at is None else result.wake_at + self.origin
        for pending, decisions in zip(due, result.answers, strict=False):
            if isinstance(pending.subject, TraceJob):
                self._submitted(pending.subject, decisions[0])
            elif pending.kind is EventKind.WITHDRAWAL and isinstance(pending.subject, ScheduledJob):
                self._withdrawn(pending.subject)
            self._apply(decisions)
        self._apply(result.cycle)
        self.queue.put_back(due[len(result.answers) :])
        if self.caps:
            self.caps.check(self.now - self.origin)
            self._skip_idle_reviews()

    def _skip_idle_reviews(self) -> None:
        """If every job that is left waits for a cap, wake the core less often."""
        if self.running or self.wake_at is None or self.provider.has_surplus:
            return
        left = (self.jobs[id] for id in self.cluster.live)
        if self.wake_at > self.now and all(job.capped or job.is_held for job in left):
            self.wake_at = max(self.wake_at, self.stall.next_cap_check(self.now))

    def _event(self, pending: PendingEvent) -> e.Event:
        subject = pending.subject
        if isinstance(subject, TraceJob):
            return e.JobSubmitted(saving.request_of(subject))
        if isinstance(subject, ScheduledJob):
            return self._job_event(subject, pending)
        if isinstance(subject, HostFault):
            return self.repairs.start_fault(subject)
        if isinstance(subject, HostOutage):
            self.stall.expect(self.now)
            return self.repairs.end_repair(subject)
        assert not isinstance(subject, TierFault)
        return self._joined(subject.host) if isinstance(subject, e.HostJoined) else subject

    def _job_event(self, job: ScheduledJob, pending: PendingEvent) -> e.Event:
        if pending.kind is EventKind.WITHDRAWAL:
            return e.CancelRequested(job.id, job.row.user)
        if pending.kind is EventKind.RESUMPTION:
            return e.ReleaseRequested(job.id, BY)
        return saving.exit_of(self.cluster, job, pending.rank)

    def _submitted(self, row: TraceJob, decision: d.Decision) -> None:
        if not isinstance(decision, d.Admit):
            self._refuse(row, decision.reason)
            return
        gpus = amount_of(decision.request.gpus * decision.gpu_part)
        job = self.jobs[decision.job] = ScheduledJob(row, decision.job, gpus, row.duration)
        job.pool = decision.pools[0]
        if row.patience is not None:
            self.queue.add(row.submit + row.patience, EventKind.WITHDRAWAL, job)

    def _refuse(self, row: TraceJob, reason: str) -> None:
        self.refused.append(RefusedJob(row.name, reason))
        self.ended += 1

    def _withdrawn(self, job: ScheduledJob) -> None:
        for promise in job.promises:
            promise.withdrawn = promise.start_by > self.now and not promise.faulted

    def _apply(self, decisions: Iterable[d.Decision]) -> None:
        for decision in decisions:
            if type(decision) is d.Place:
                self._start(self.jobs[decision.job], decision)
            elif type(decision) is d.EndRun:
                if decision.outcome is Outcome.LOST:
                    self._lose_run(self.jobs[decision.job])
                self._release(self.running.pop(decision.job))
            elif type(decision) is d.Leave and decision.ending is Ending.VANISHED:
                self._lose_run(self.jobs[decision.job])
            elif type(decision) is d.Finish:
                self.jobs[decision.job].ended = self.now
                self.ended += 1
            elif type(decision) is d.Preempt:
                self._give_notice(self.jobs[decision.job])
            elif type(decision) is d.Reserve:
                promise = Promise(self.now, decision.start_by + self.origin)
                self.jobs[decision.job].promises.append(promise)
            elif type(decision) is d.Unreserve:
                self._unreserved(self.jobs[decision.job])
            elif type(decision) is d.Hold:
                self._hold(self.jobs[decision.job], decision)
            elif type(decision) is d.Repair or type(decision) is d.EndRepair:
                self.repairs.apply(decision, self.now)
            elif type(decision) is d.Stop and decision.outcome is Outcome.PREEMPTED:
                self._reclaim(self.jobs[decision.job])
            elif isinstance(decision, _PROVIDER_DECISIONS):
                self.provider.apply(decision, self.now)

    def _hold(self, job: ScheduledJob, hold: d.Hold) -> None:
        """An operator releases a job that sick hosts were blamed on. Nobody mends a program."""
        if isinstance(hold.why, c.HeldForSickHosts):
            self.queue.add(self.now, EventKind.RESUMPTION, job, len(job.runs))
        else:
            job.ended, job.is_held = self.now, True
            self.ended += 1

    def _unreserved(self, job: ScheduledJob) -> None:
        """Excuse the promises that could still have been kept. Any other counts as broken."""
        last_start = job.runs[-1].start if job.runs else -math.inf
        for promise in job.promises:
            if promise.made > last_start and promise.start_by >= self.now:
                promise.faulted = True

    def _start(self, job: ScheduledJob, place: d.Place) -> None:
        may_suspend, restores = place.dump_time > 0, place.image is not None
        job.start_run(
            place.members, self.now, self.costs, may_suspend=may_suspend, restores=restores
        )
        self.running[job.id] = job
        self._plan_exit(job)

    def _give_notice(self, job: ScheduledJob) -> None:
        run = job.runs[-1]
        if run.end <= self.now or run.notice is not None:
            return  # Its exit is queued already.
        run.notice, run.outcome = self.now, Outcome.PREEMPTED
        self._end_run(job, self.now + run.time_to_leave(self.costs))

    def _reclaim(self, job: ScheduledJob) -> None:
        job.runs[-1].reclaimed = job.runs[-1].end > self.now
        self._give_notice(job)

    def _lose_run(self, job: ScheduledJob) -> None:
        """A gang dies with any of its hosts, and leaves the others at once."""
        run = job.runs[-1]
        run.outcome = Outcome.LOST
        if not run.reclaimed:  # A reclaimed run stopped working at its notice.
            run.notice = None
        self._end_run(job, self.now)

    def _end_run(self, job: ScheduledJob, end: Millis) -> None:
        if job.runs[-1].end != end:
            job.runs[-1].end = end
            self._plan_exit(job)

    def _plan_exit(self, job: ScheduledJob) -> None:
        for rank in range(len(job.runs[-1].members)):
            self.queue.add(job.runs[-1].end, EventKind.EXIT, job, len(job.runs), rank)

    def _release(self, job: ScheduledJob) -> None:
        if job.end_run():
            self.stall.note_work(self.now)
