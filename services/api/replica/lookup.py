"""Finds jobs and runs, whether they are still in the fold or only in SQL.

The fold *forgets* old ended jobs to bound its memory, and SQL keeps them all. SQL lags the fold, so
a query first waits for the processor to catch up. A view of the present never fails because of that
lag: it leaves out the earlier runs that SQL cannot give.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from tenure.projections.runs import RunSummary
from tenure.projections.sql.database import Database, DatabaseUnavailable
from tenure.projections.sql.history import History, JobFilter
from tenure.projections.sql.position import Position, check_origin, read_position
from tenure.projections.state.jobs import Job
from tenure.schemas.errors import Unavailable
from tenure.schemas.http.protocol import NotFound
from tenure.schemas.jobs import JobState
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.notation import RANDOM_KEY_PREFIX, JobId, format_array, parse_reference
from tenure.schemas.units import MINUTE, Millis
from tenure.services.api.replica.follower import Follower, with_timeout

POLL_SECONDS = 0.02
JOBS_PER_QUERY = 1000
SKIP_WAIT_SECONDS = 30.0

T = TypeVar("T")


# An array is in the first of these states that any of its tasks is in.
_STATE_PRECEDENCE = (
    JobState.RUNNING,
    JobState.QUEUED,
    JobState.FAILED,
    JobState.CANCELLED,
    JobState.SUCCEEDED,
)


class JobSelection(NamedTuple):
    """What an id in a request selects: one job, or all the tasks of an array."""

    jobs: Sequence[Job]
    is_array: bool = False

    @property
    def first(self) -> Job:
        return self.jobs[0]

    @property
    def representative(self) -> Job:
        """The task whose state, exit code and reason are shown for the whole array."""
        return min(self.jobs, key=lambda job: (_STATE_PRECEDENCE.index(job.state), job.held))

    @property
    def to_explain(self) -> Job:
        return next(iter(self.waiting), self.representative)

    @property
    def live(self) -> list[Job]:
        return [job for job in self.jobs if job.ended is None]

    @property
    def waiting(self) -> list[Job]:
        return [job for job in self.live if job.run is None]

    @property
    def running(self) -> list[Job]:
        return [job for job in self.jobs if job.run is not None]


class Lookup:
    def __init__(self, follower: Follower, database: Database) -> None:
        self._follower = follower
        self._cluster = follower.cluster
        self._database = database
        self._history = History(database)
        self._skip_wait_until = 0.0

    async def history(self, past: Millis | None = None) -> History:
        """SQL, once it has every step that the fold has, or at least all up to the time `past`."""
        step, position = self._follower.step, None
        try:
            async with with_timeout("the database"):
                while not _holds(position := await read_position(self._database), step, past):
                    await asyncio.sleep(POLL_SECONDS)
        except Unavailable as error:
            if position is None or isinstance(error, DatabaseUnavailable):
                raise
            raise _behind(position.step, step) from None
        if step and position is not None:
            check_origin(self._database, position, self._follower.replica.head.origin)
        return self._history

    @asynccontextmanager
    async def whole_history(self, past: Millis | None = None) -> AsyncIterator[History]:
        """Like `history`, but raises if a rebuild has emptied the tables before the block ends.

        Use it where a missing row would be taken for an answer, such as "this key is new".
        """
        step = self._follower.step
        yield await self.history(past)
        if not _holds(position := await read_position(self._database), step, past):
            raise _behind(position.step, step)

    async def recent_history(self) -> History:
        """SQL, once it lacks at most the last minute. After an upgrade it starts empty."""
        return await self.history(past=self._follower.now() - MINUTE)

    async def job(self, id: int) -> Job:
        if id > self._cluster.last_job:
            await self._follower.sync()
        if not 0 < id <= self._cluster.last_job:
            raise NotFound(f"there is no job {id}. `tenure jobs --all` lists them.")
        return (await self.jobs(range(id, id + 1)))[0]

    async def job_or_task(self, id: JobId) -> Job:
        """The one job that `12` or `12_3` names. An array's id gives its first task."""
        reference = parse_reference(id)
        job = await self.job(reference.id)
        if reference.task is None:
            return job
        if job.array != job.id or not job.request.array:
            raise NotFound(f"job {job.id} is not an array, so it has no task {reference.task}.")
        if (place := job.request.array.place_of(reference.task)) is None:
            indices = format_array(job.request.array)[:MAX_TEXT_LENGTH]
            raise NotFound(f"array {job.id} has no task {reference.task}. It has {indices}.")
        return await self.job(job.id + place)

    async def select(self, id: JobId) -> JobSelection:
        """Like `job_or_task`, but an array's id gives all of its tasks."""
        job = await self.job_or_task(id)
        is_task = parse_reference(id).task is not None
        return JobSelection([job]) if is_task else await self.with_tasks(job)

    async def with_tasks(self, job: Job) -> JobSelection:
        """The job alone or, if it is an array's first task, the whole array."""
        if job.array != job.id:
            return JobSelection([job])
        tasks = await self.jobs(range(job.id, job.id + job.request.size))
        return JobSelection(tasks, is_array=True)

    async def jobs(self, ids: range) -> list[Job]:
        """All of these ids must exist."""
        found = {id: job for id in ids if (job := self._cluster.jobs.get(id))}
        if missing := [id for id in ids if id not in found]:
            span = range(missing[0], missing[-1] + 1)
            history = await self.history(self._forgotten_until())
            found = {job.id: job for job in await history.ended_jobs(span, JobFilter())} | found
            if len(found) < len(ids):  # A rebuild emptied the tables after the wait.
                raise _behind((await read_position(self._database)).step, self._follower.step)
        return [found[id] for id in ids]

    async def forgotten_jobs(
        self, wanted: JobFilter, matches: Callable[[Job], bool], after: int, limit: int
    ) -> list[Job]:
        """At least the first `limit` ended jobs that match. The fold may have some of them too."""
        found: list[Job] = []
        while self._has_forgotten() and len(found) < limit:
            ids = range(after + 1, self._cluster.last_job + 1)
            async with self.whole_history(self._forgotten_until()) as history:
                page = await history.ended_jobs(ids, wanted, limit)
            found += filter(matches, page)
            if len(page) < limit:
                break
            after = page[-1].id
        return found

    async def forgotten_with_name(self, user: str, name: str, ids: range) -> AsyncIterator[Job]:
        """Highest id first, with one task for each array. The fold may have some of them too."""
        if all(id in self._cluster.jobs for id in ids):
            return
        async with self.whole_history(self._forgotten_until()) as history:
            found = await history.ended_with_name(user, name, ids)
        for id in found:
            if (job := await self.job(id)).request.name == name:
                yield job

    async def jobs_with_keys(self, user: str, keys: Collection[str]) -> list[Job]:
        found = [job for key in keys if (job := self._cluster.keys.get((user, key)))]
        unknown = [key for key in keys if (user, key) not in self._cluster.keys]
        if not (unknown and self._has_forgotten()):
            return found
        query = partial(History.ended_jobs_with_keys, user=user, keys=unknown)
        if all(key.startswith(RANDOM_KEY_PREFIX) for key in unknown):
            # Only a prompt retry repeats a random key, and the fold still has that job.
            return found + (await self._best_effort(query, self._forgotten_until()) or [])
        async with self.whole_history(self._forgotten_until()) as history:
            return found + await query(history)

    async def runs(
        self, job: int, numbers: range, *, best_effort: bool = False
    ) -> list[RunSummary]:
        """Recent runs are as of the call. Those from SQL have ended, so they cannot change.

        With `best_effort`, runs that SQL cannot give are left out, and nothing is raised.
        """
        runs = {n: run for n in numbers if (run := self._follower.recent_run(job, n))}
        if len(runs) < len(numbers):
            if best_effort:
                ended = await self._best_effort(partial(History.ended_runs, job=job))
            else:
                async with self.whole_history() as history:
                    ended = await history.ended_runs(job)
            runs = {run.run: run for run in ended or ()} | runs
        return [runs[number] for number in numbers if number in runs]

    async def runs_until_now(self, job: Job) -> list[RunSummary]:
        """All of the job's runs. They are read again if a step changes the last meanwhile."""
        runs = await self.runs(job.id, range(1, job.runs + 1), best_effort=True)
        while runs and runs[-1] != (self._recent_run(job) or runs[-1]):
            runs = await self.runs(job.id, range(1, job.runs + 1), best_effort=True)
        if len(runs) < job.runs:
            await self._refuse_if_being_rebuilt([job])
        return runs

    async def with_last_runs(
        self, jobs: Iterable[Job]
    ) -> AsyncIterator[tuple[Job, RunSummary | None]]:
        remaining = iter(jobs)
        while batch := list(islice(remaining, JOBS_PER_QUERY)):
            last = {job.id: job.runs for job in batch if job.runs and not self._recent_run(job)}
            query = partial(History.last_runs, numbers=last)
            older = (await self._best_effort(query) if last else None) or {}
            lacking = last.keys() - older.keys()
            await self._refuse_if_being_rebuilt(job for job in batch if job.id in lacking)
            for job in batch:
                yield job, self._recent_run(job) or older.get(job.id)

    async def _refuse_if_being_rebuilt(self, lacking_runs: Iterable[Job]) -> None:
        """A job of the present can be shown without some runs, but a past one would mislead."""
        recently = self._follower.now() - MINUTE
        if not (ends := [job.ended for job in lacking_runs if job.ended and job.ended < recently]):
            return
        position = Position()  # If the database is down, the jobs are shown without those runs.
        with suppress(Unavailable):
            async with with_timeout("the database"):
                position = await read_position(self._database)
        # If SQL is past a job's end, then the rebuild reached that just after the query.
        if position.cleared_at or position.time > min(ends):
            raise _behind(position.step, self._follower.step)

    async def _best_effort(
        self, query: Callable[[History], Awaitable[T]], past: Millis | None = None
    ) -> T | None:
        """Query SQL even if it lags, and return None if it is down.

        After one wait for the processor has timed out, calls skip the wait for a while.
        """
        if time.monotonic() >= self._skip_wait_until:
            try:
                await self.history(past)
            except Unavailable:
                self._skip_wait_until = time.monotonic() + SKIP_WAIT_SECONDS
        with suppress(Unavailable):
            async with with_timeout("the database"):
                return await query(self._history)
        return None

    def _recent_run(self, job: Job) -> RunSummary | None:
        """The job's latest run, if it is running or ended recently."""
        return self._follower.recent_run(job.id, job.runs)

    def _has_forgotten(self) -> bool:
        return len(self._cluster.jobs) < self._cluster.last_job

    def _forgotten_until(self) -> Millis | None:
        """Every forgotten job had ended by this time. It is long ago, so SQL is seldom behind."""
        return self._cluster.ended[0].ended


def _holds(position: Position, step: int, past: Millis | None) -> bool:
    return position.step >= step or (past is not None and position.time > past)


def _behind(reached: int, step: int) -> Unavailable:
    return Unavailable(
        f"the history in SQL has reached step {reached:,} of {step:,}. After an upgrade or a "
        "rebuild, try again once it has caught up. Otherwise see that the processor is running."
    )
