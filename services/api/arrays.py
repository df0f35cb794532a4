"""An array as one thing. The core knows its tasks only as jobs, each with an id of its own."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from tenure.projections.folds.jobs import Job
from tenure.schemas.api import JobSummary
from tenure.schemas.jobs import JobState
from tenure.schemas.notation import format_indices
from tenure.schemas.units import plural, seconds

Summary = TypeVar("Summary", bound=JobSummary)

# An array is in the first of these states that any of its tasks is in.
_TELLING = (
    JobState.RUNNING,
    JobState.QUEUED,
    JobState.FAILED,
    JobState.CANCELLED,
    JobState.SUCCEEDED,
)


class Named(NamedTuple):
    """What a request names: one job, or all the tasks of an array."""

    jobs: Sequence[Job]
    is_array: bool = False

    @property
    def first(self) -> Job:
        return self.jobs[0]

    @property
    def telling(self) -> Job:
        """The task whose state, exit code and reason speak for all."""
        return min(self.jobs, key=lambda job: (_TELLING.index(job.state), job.held))

    @property
    def live(self) -> list[Job]:
        return [job for job in self.jobs if job.ended is None]

    @property
    def waiting(self) -> list[Job]:
        return [job for job in self.live if job.run is None]

    @property
    def running(self) -> list[Job]:
        return [job for job in self.jobs if job.run is not None]


def as_whole(telling: Summary, tasks: Sequence[Job]) -> Summary:
    """The summary of an array, from that of its telling task."""
    counts, ends = _counts(tasks), [task.ended for task in tasks if task.ended is not None]
    reason = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
    reason = f"of {plural(len(tasks), 'task')}, {reason}"
    whole = as_several(telling, tasks)
    if telling.state not in (JobState.RUNNING, JobState.SUCCEEDED):
        reason += f". Task {telling.array_index}: {whole.reason}"
    return replace(
        whole,
        reason=reason,
        ended=seconds(max(ends)) if len(ends) == len(tasks) else None,
        hosts=tuple(dict.fromkeys(host for task in tasks if task.run for host in task.run.hosts)),
    )


def as_several(one: Summary, tasks: Sequence[Job]) -> Summary:
    indices = format_indices(task.index or 0 for task in tasks)
    one = replace(one, id=tasks[0].id, array_index=None, indices=indices, tasks=_counts(tasks))
    # A hold's own reason says how to release just the one task.
    return replace(one, reason=f"held by {one.held_by}") if one.held_by else one


def waiting_alike(jobs: Iterable[Job]) -> list[list[Job]]:
    """Each set of one array's waiting tasks that a single row can stand for."""
    groups = defaultdict(list)
    for job in jobs:
        if job.index is not None and job.run is None and not job.reservation:
            groups[job.gate, job.held, job.budget, job.parts, job.request.name].append(job)
    return [group for group in groups.values() if len(group) > 1]


def _counts(tasks: Sequence[Job]) -> dict[JobState, int]:
    counts = Counter(task.state for task in tasks)
    return {state: counts[state] for state in JobState}
