"""Jobs that wait for other jobs: dependencies, and the tasks of an array beyond its limit."""

from collections.abc import Iterator, Sequence
from itertools import islice

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.dependencies import Gate
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.decisions import Finish, LetIn
from tenure.schemas.jobs import After, Array, Awaited, JobRequest, JobState
from tenure.schemas.limits import MAX_ARRAY_TASKS, MAX_DEPENDENCIES
from tenure.schemas.wording import plural
from tenure.services.policy.plan import Plan

LARGEST_INDEX = 2**31 - 1


def open_gates(plan: Plan) -> None:
    """A cancellation may settle other gates, so this goes on until none is due."""
    gates = plan.cluster.gates
    while gates.due and not plan.is_full():
        for gate in [gates.by_id[id] for id in sorted(gates.due)]:
            if plan.is_full():
                return
            if gate.unmet:
                _cancel(plan, gate, gate.unmet)
            else:
                _let_in(plan, gate)


def describe_wait(cluster: Cluster, job: Job) -> str:
    gate = cluster.gates.of(job)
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
    if len(request.after) > MAX_DEPENDENCIES:
        yield f"it waits for over {MAX_DEPENDENCIES:,} jobs. Make those an array, and name that."
    for after in request.after:
        is_known = after.job in cluster.jobs or cluster.gates.array(after)
        if not 0 < after.job <= cluster.last_job:
            yield f"it is to wait for job {after.job}, and there is none. See `tenure jobs --all`."
        elif not is_known and after.awaited is not Awaited.ANY:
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
    ids = list(islice(_gated(plan.cluster, gate), room))
    why = c.NextInArray() if gate.is_array else c.DependenciesMet()
    plan.make(LetIn(ids[0], ids[-1] - ids[0] + 1, why))


def _failure(cluster: Cluster, unmet: After) -> c.DependencyFailed:
    array = cluster.gates.array(unmet)
    return c.DependencyFailed(
        unmet.job, unmet.awaited, bool(array), array.failed if array else None
    )


def _cancel(plan: Plan, gate: Gate, unmet: After) -> None:
    why = _failure(plan.cluster, unmet)
    for id in _gated(plan.cluster, gate):
        if plan.is_full():
            return
        plan.make(Finish(id, JobState.CANCELLED, None, why))


def _gated(cluster: Cluster, gate: Gate) -> Iterator[int]:
    return (id for id in range(gate.id + gate.passed, gate.id + gate.size) if id in cluster.live)
