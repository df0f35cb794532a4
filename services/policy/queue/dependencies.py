"""Jobs that wait outside the queue: for other jobs, for a time, or for their turn in an array."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.dependencies import Gate
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.decisions import Finish, LetIn
from tenure.schemas.events import WaitChangeRequested
from tenure.schemas.jobs import After, Array, Awaited, JobRequest, JobState
from tenure.schemas.limits import MAX_ARRAY_TASKS, MAX_DEPENDENCIES
from tenure.schemas.units import LONGEST_DURATION, Millis, format_wait
from tenure.schemas.wording import plural
from tenure.services.policy.plan import Plan

LARGEST_INDEX = 2**31 - 1


def open_gates(plan: Plan) -> None:
    """A cancellation may settle other gates, so this goes on until none is due."""
    gates = plan.cluster.gates
    while gates.due and plan.is_due(gates.due[0][0]) and not plan.is_full():
        for gate in gates.due_by(plan.now):
            if plan.is_full():
                return
            if gate.has_failed_too_often:
                unstarted = (job for job in _live(plan.cluster, gate, 0) if not job.runs)
                _cancel(plan, unstarted, c.TooManyTasksFailed(gate.max_failures))
            elif gate.unmet:
                _cancel(plan, _gated(plan.cluster, gate), _failure(plan.cluster, gate.unmet))
            else:
                _let_in(plan, gate)


def describe_begin(begin: Millis | None, now: Millis) -> str:
    return f"it is to begin in {format_wait(begin - now)}" if begin and begin > now else ""


def describe_wait(cluster: Cluster, job: Job, now: Millis) -> str:
    gate = cluster.gates.of(job)
    if not gate.awaits and (words := describe_begin(gate.begin, now)):
        return words
    if not gate.awaits:
        return f"its array lets {plural(gate.limit or gate.size, 'task')} in at once"
    return describe_awaited(cluster, gate.awaits)


def describe_awaited(cluster: Cluster, dependencies: Sequence[After]) -> str:
    """What these dependencies mean for a job now. It is empty if all are met."""
    results = [(after, cluster.gates.is_met(after)) for after in dependencies]
    if unmet := next((after for after, is_met in results if is_met is False), None):
        return f"it would be cancelled, as {_failure(cluster, unmet)}"
    if not (awaits := [after for after, is_met in results if is_met is None]):
        return ""
    first, others = awaits[0], len(awaits) - 1
    rest = f", and for {plural(others, 'other')}" if others else ""
    what = "array" if cluster.gates.array(first) else "job"
    return f"it waits for {what} {first.job} to {c.AWAITED_VERBS[first.awaited]}{rest}"


def gate_faults(cluster: Cluster, request: JobRequest) -> Iterator[str]:
    if request.array:
        yield from islice(_array_faults(request.array), 1)
    if request.max_failures < 0 or (request.max_failures and not request.array):
        yield "a limit on failures is for an array, and counts from 1. Add an array, or remove it."
    yield from _wait_faults(cluster, request.after, request.begin)


def change_faults(cluster: Cluster, change: WaitChangeRequested, own: range) -> Iterator[str]:
    yield from _wait_faults(cluster, change.after, change.begin)
    gate = cluster.gates.by_id.get(change.job)
    if change.array_limit < 0 or (change.array_limit and not (gate and gate.is_array)):
        yield "only an array has a limit on its tasks. Use 1 or more, or 0 for none."
    awaited, seen = [after.job for after in change.after], set()
    while awaited:
        if (id := awaited.pop()) in own:
            yield f"job {change.job} would then wait for itself. Name other jobs."
        other = cluster.gates.by_id.get(cluster.jobs[id].gate or 0) if id in cluster.jobs else None
        if other and other.id not in seen:
            seen.add(other.id)
            awaited += (after.job for after in other.awaits)


def _wait_faults(cluster: Cluster, awaited: Sequence[After], begin: Millis | None) -> Iterator[str]:
    if not 0 <= (begin or 0) <= cluster.time + LONGEST_DURATION:
        yield "its time to begin is out of range. Give one within 100 years."
    if len(awaited) > MAX_DEPENDENCIES:
        yield f"it waits for over {MAX_DEPENDENCIES:,} jobs. Make those an array, and name that."
    for after in awaited:
        is_known = after.job in cluster.jobs or cluster.gates.array(after)
        if not 0 < after.job <= cluster.last_job:
            yield f"it is to wait for job {after.job}, and there is none. See `tenure jobs --all`."
        elif not is_known and after.awaited not in (Awaited.ANY, Awaited.START):
            yield f"job {after.job} ended too long ago to wait for. See `tenure job {after.job}`."


def _array_faults(array: Array) -> Iterator[str]:
    if not array.spans or array.limit < 0:
        yield "the array has no index, or a negative limit. Write it like 0-9 or 0-99%10."
    for span in array.spans:
        if not (0 <= span.first <= span.last <= LARGEST_INDEX and span.step > 0):
            yield f"{span.first}-{span.last}:{span.step} is no range of indices. Write it like 0-9."
    if array.size > MAX_ARRAY_TASKS:
        yield f"the array has {array.size:,} tasks. Use at most {MAX_ARRAY_TASKS:,} in each."
    if len(set(array.indices())) < array.size:
        yield "the array has an index twice. Give each once."


def _let_in(plan: Plan, gate: Gate) -> None:
    room = gate.limit - gate.active if gate.limit else None
    ids = [job.id for job in islice(_gated(plan.cluster, gate), room)]
    alone = c.TimeToBegin() if gate.begin else c.DependenciesMet()
    why = c.NextInArray() if gate.is_array else alone
    plan.make(LetIn(ids[0], ids[-1] - ids[0] + 1, why))


def _failure(cluster: Cluster, unmet: After) -> c.DependencyFailed:
    array = cluster.gates.array(unmet)
    return c.DependencyFailed(
        unmet.job, unmet.awaited, bool(array), array.failed if array else None
    )


def _cancel(plan: Plan, jobs: Iterable[Job], why: c.JobCause) -> None:
    for job in jobs:
        if plan.is_full():
            return
        plan.make(Finish(job.id, JobState.CANCELLED, None, why))


def _gated(cluster: Cluster, gate: Gate) -> Iterator[Job]:
    return (job for job in _live(cluster, gate, gate.passed) if job.gated)


def _live(cluster: Cluster, gate: Gate, skipped: int) -> Iterator[Job]:
    return filter(None, map(cluster.live.get, range(gate.id + skipped, gate.id + gate.size)))
