"""One job's history: the events and decisions that touched it, and the runs that it preempted."""

from collections.abc import Iterator
from contextlib import aclosing
from itertools import count

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.transitions import apply
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, budget_name_after
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.notation import JobId, Reference, parse_reference
from tenure.schemas.steps import Step
from tenure.schemas.units import Millis
from tenure.services.audit.chain import Chain


class EventEntry(Frozen, frozen=True):
    """An event. The entries after it are those of its decisions that concern the job."""

    step: int
    time: Millis
    event: e.Event


class DecisionEntry(d.Published, frozen=True):
    """A decision, with the standings of the budgets involved just before it."""

    standings: dict[str, float]


HistoryEntry = EventEntry | DecisionEntry


async def job_history(chain: Chain, job: JobId) -> list[HistoryEntry]:
    reference = parse_reference(job)
    tracer, history = _JobTracer(reference), list[HistoryEntry]()
    async with aclosing(chain):
        async for link in chain:
            history.extend(tracer.entries_in(link.step))
    if not 1 <= reference.id <= (last := tracer.cluster.last_job):
        known = f"its jobs are 1 to {last}" if last else "it has none yet"
        raise BadInput(f"the journal has no job {job}: {known}. See `tenure jobs --all`.")
    if not history:
        raise BadInput(f"job {reference.id} has no task {reference.task}. See `tenure jobs --all`.")
    return history


class _JobTracer:
    def __init__(self, reference: Reference) -> None:
        self.cluster = Cluster()
        self._reference = reference
        self._job = reference.id if reference.task is None else 0  # A task's id is found later.
        self._victims: set[int] = set()  # preempted for it, and not yet requeued or ended

    def entries_in(self, step: Step) -> Iterator[HistoryEntry]:
        indices = count()
        for intake in step.intakes:
            event = intake.event
            is_ours = isinstance(event, e.CancelRequested | e.RunExited) and event.job == self._job
            if answer := list(self._fold(step, indices, intake.answer, keep_all=is_ours)):
                yield EventEntry(step.number, step.time, event)
                yield from answer
        yield from self._fold(step, indices, step.cycle, keep_all=False)

    def _fold(
        self, step: Step, indices: Iterator[int], decisions: tuple[d.Decision, ...], keep_all: bool
    ) -> Iterator[DecisionEntry]:
        for decision, index in zip(decisions, indices, strict=False):
            if isinstance(decision, d.Admit):
                self._find_task(decision)
            if self._concerns_job(decision) or keep_all:
                standings = self._standings(decision, step.time)
                yield DecisionEntry(step.number, index, step.time, decision, standings)
            apply(self.cluster, decision, step.time)

    def _find_task(self, admit: d.Admit) -> None:
        (id, task), array = self._reference, admit.request.array
        if admit.job == id and array and task is not None:
            place = array.place_of(task)
            self._job = 0 if place is None else id + place

    def _concerns_job(self, decision: d.Decision) -> bool:
        if isinstance(decision, d.ChangeBudget):
            return self._is_moved_by(decision.change)
        if isinstance(
            decision, d.AboutConfig | d.EndCall | d.AboutTier | d.SeedUsage | d.AboutToken
        ):
            return False
        if isinstance(decision, d.LoseRun | d.ConfirmGone):
            return decision.job == self._job
        if isinstance(decision, d.AboutHost):
            return self._is_on(d.host_of(decision))
        if isinstance(decision, d.AboutJob) and self._job in d.jobs_of(decision):
            return True
        if decision.job == self._job:
            return True
        return isinstance(decision, d.AboutJob) and self._follow_victims(decision)

    def _is_moved_by(self, change: BudgetChange) -> bool:
        job = self.cluster.live.get(self._job)
        return job is not None and budget_name_after(job.budget, change) != job.budget

    def _is_on(self, host: str) -> bool:
        job = self.cluster.live.get(self._job)
        place = None if job is None else job.run or job.reservation
        return place is not None and any(member.host == host for member in place.members)

    def _follow_victims(self, decision: d.AboutJob) -> bool:
        if isinstance(decision, d.Preempt) and decision.for_job == self._job:
            self._victims.add(decision.job)
        is_victim = decision.job in self._victims
        if isinstance(decision, d.Requeue | d.Defer | d.Hold | d.Finish):
            self._victims.discard(decision.job)
        return is_victim

    def _standings(self, decision: d.Decision, now: Millis) -> dict[str, float]:
        if not isinstance(decision, d.Reserve | d.Place | d.Preempt):
            return {}
        jobs = [self.cluster.jobs[decision.job]]
        if isinstance(decision, d.Preempt) and decision.for_job is not None:
            jobs.append(self.cluster.jobs[decision.for_job])
        return {
            account.name: account.standing(now)
            for job in jobs
            for account in self.cluster.pool_of(job).ledger.payers(job.user_key)[1:]
            if account.due.rate
        }
