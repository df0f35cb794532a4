"""Explains a failed run: how it ended on each host, which failed first, and their last lines."""

from collections.abc import Sequence
from contextlib import suppress

from litestar import get
from litestar.params import FromPath

from tenure.projections.runs import RunSummary
from tenure.projections.state.jobs import Job
from tenure.schemas.errors import Unavailable
from tenure.schemas.http.jobs import Failure, HostFailure
from tenure.schemas.http.people import TokenView
from tenure.schemas.jobs import Ending, HostExit, JobState, Outcome
from tenure.schemas.notation import Reference
from tenure.schemas.roles import failed_role
from tenure.schemas.units import Millis, seconds_or_none
from tenure.services.api.auth.roles import Action, is_allowed
from tenure.services.api.backend import Backend
from tenure.services.api.replica.follower import with_timeout
from tenure.services.api.replica.lookup import JobSelection
from tenure.services.api.request import ApiRequest

LAST_LINES = 10
HOSTS_WITH_LINES = 32  # A wider gang gives lines only for the hosts at the front.


@get("/jobs/{id:str}/failure", action=Action.LOOK)
async def get_failure(request: ApiRequest, id: FromPath[str]) -> Failure | None:
    """Get how the job's last run failed on each host, or null if it did not fail.

    While a job is retried, this is about the run before. For an array, it is about the first task
    that has failed. Only those who may read the job's output get its last lines.
    """
    backend = request.backend
    return await failure_of(backend, await backend.lookup.select(id), request.user)


async def failure_of(backend: Backend, selection: JobSelection, token: TokenView) -> Failure | None:
    failed = (job for job in selection.jobs if job.state is JobState.FAILED and job.runs)
    job = next(failed, None) if selection.is_array else selection.first
    if job is None or (run := await _failed_run(backend, job)) is None:
        return None
    ended: dict[str, Millis | None] = {}
    lines: dict[str, list[str]] = {}
    exits, tail = _in_order(run.exits, ended), backend.output_tail
    with suppress(Unavailable):  # The exit codes are of use by themselves.
        async with with_timeout("the database"):
            ended = {each.host: await tail.ended_at(job.id, run.run, each.host) for each in exits}
            exits = _in_order(run.exits, ended)
            if is_allowed(token, Action.READ_PRIVATE, job.request.user):
                for each in exits[:HOSTS_WITH_LINES]:
                    lines[each.host] = await tail.last_lines(
                        job.id, run.run, each.host, LAST_LINES, role=failed_role(each.detail)
                    )
    roles = {member.host: tuple(each.role for each in member.roles) for member in run.members}
    parts = (
        HostFailure(
            each.host,
            roles[each.host],
            each.ending,
            each.exit_code,
            each.detail,
            ended=seconds_or_none(ended.get(each.host)),
            failed_first=each is exits[0] and _has_failed(each),
            last_lines=tuple(lines.get(each.host, ())),
        )
        for each in exits
    )
    return Failure(str(Reference(job.array or job.id, job.index)), run.run, tuple(parts))


async def _failed_run(backend: Backend, job: Job) -> RunSummary | None:
    """The last run that has ended, if it failed."""
    last = job.runs - (job.run is not None)
    for run in await backend.lookup.runs(job.id, range(max(last, 1), last + 1), best_effort=True):
        has_crashed = run.outcome is Outcome.FINISHED and run.exit_code != 0
        if has_crashed or run.outcome in (Outcome.TIMED_OUT, Outcome.LAUNCH_FAILED):
            return run
    return None


def _in_order(exits: Sequence[HostExit], ended: dict[str, Millis | None]) -> list[HostExit]:
    """The hosts that failed by themselves, in the order in which they did, and then the rest.

    Reports can overtake each other, since a host is checked before it reports a failure. So the
    hosts' own clocks decide, if each of them has given a time.
    """
    failed = [each for each in exits if _has_failed(each)]
    if all(ended.get(each.host) for each in failed):
        failed.sort(key=lambda each: ended[each.host] or 0)
    return failed + [each for each in exits if not _has_failed(each)]


def _has_failed(exit: HostExit) -> bool:
    """A gang that hangs is killed on all hosts at once, so their order says nothing."""
    has_crashed = exit.ending is Ending.EXITED and exit.exit_code != 0 and not exit.stalled
    return has_crashed or exit.ending in (Ending.LAUNCH_FAILED, Ending.VANISHED)
