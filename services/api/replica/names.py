"""Turns a job's name into its id. Every route, and so every command and call, does that here.

A name is looked up among one person's jobs. It means the one that is queued or running or, if
there is none, the one that was submitted last. It is refused if several are queued or running.
"""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Container, Sequence
from operator import attrgetter
from typing import NamedTuple

from tenure.projections.state.jobs import Job
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.jobs import Outcome
from tenure.schemas.notation import JobId, Reference, is_job_name, parse_reference
from tenure.schemas.wording import first_few
from tenure.services.api.replica.follower import Follower
from tenure.services.api.replica.lookup import Lookup

IDS_LISTED = 8
_BY_ID = attrgetter("id")


class _Reading(NamedTuple):
    """One way to read a text: `run_3` may be a whole name, or task 3 of the array `run`."""

    name: str
    task: int | None = None

    def fits(self, job: Job) -> bool:
        array = job.request.array
        return self.task is None or (array is not None and array.place_of(self.task) is not None)


class _Match(NamedTuple):
    """A job or an array that has the name. Its `id` is that of an array's first task."""

    id: int
    reading: _Reading
    is_live: bool

    @property
    def reference(self) -> Reference:
        return Reference(self.id, self.reading.task)


class JobNames:
    def __init__(self, follower: Follower, lookup: Lookup) -> None:
        self._follower = follower
        self._cluster = follower.cluster
        self._lookup = lookup
        self._indexed: object = None
        self._index: dict[str, list[Job]] = {}

    async def resolve(self, job: JobId, user: str, *, unique: bool = False) -> str:
        """The id, such as `12` or `12_3`, that a name means to this user. An id stays as it is.

        With `unique`, the name is refused even if the other jobs that have it have ended.
        """
        if not is_job_name(job):
            return str(parse_reference(job))
        await self._follower.sync()  # Another API may have taken a newer job of this name.
        text = str(job)
        matches = self._in_fold(text, user)
        if live := [match for match in matches if match.is_live]:
            _require_one(text, user, live, "that are queued or running")
        if unique or not live:
            first = 1 if unique or not matches else matches[-1].id + 1
            ids, known = range(first, self._cluster.last_job + 1), {each.id for each in matches}
            matches += [each async for each in self._forgotten(text, user, ids, known)]
        if not matches:
            raise NotFound(
                f"{user} has no job called {text[:64]!r}. `tenure jobs --mine --all` lists them. "
                "For another person's job, give its id."
            )
        if unique:
            _require_one(text, user, matches, "in all")
        return str(await self._narrowed(max(live or matches, key=_BY_ID)))

    def _in_fold(self, text: str, user: str) -> list[_Match]:
        """In order of id."""
        is_live: dict[tuple[int, _Reading], bool] = defaultdict(bool)
        for reading in _readings(text):
            for job in self._by_name(user).get(reading.name, ()):
                key = job.array or job.id, reading
                if key in is_live or reading.fits(job):
                    is_live[key] |= _is_live(job)
        return sorted((_Match(*key, live) for key, live in is_live.items()), key=_BY_ID)

    def _by_name(self, user: str) -> dict[str, list[Job]]:
        """The last index is kept, since one submission may name thousands of jobs."""
        if self._indexed != (user, self._cluster.version):
            self._indexed, self._index = (user, self._cluster.version), {}
            for job in self._cluster.jobs.values():
                if job.request.user == user:
                    self._index.setdefault(job.request.name, []).append(job)
        return self._index

    async def _forgotten(
        self, text: str, user: str, ids: range, known: Container[int]
    ) -> AsyncIterator[_Match]:
        """The last few matches among the ended jobs with these ids, other than the `known` ones."""
        for reading in _readings(text):
            count = 0
            async for job in self._lookup.forgotten_with_name(user, reading.name, ids):
                if reading.fits(job) and (id := job.array or job.id) not in known:
                    yield _Match(id, reading, is_live=False)
                    if (count := count + 1) == 2:  # That is enough to show a name is not unique.
                        break

    async def _narrowed(self, match: _Match) -> Reference:
        """`tenure change` can rename some tasks of an array, and the name must not reach others."""
        if match.reading.task is not None:
            return match.reference
        tasks = (await self._lookup.with_tasks(await self._lookup.job(match.id))).jobs
        named = [task for task in tasks if task.request.name == match.reading.name]
        if len(named) == 1 < len(tasks):
            return Reference(match.id, named[0].index)
        if any(task.ended is None and task.request.name != match.reading.name for task in tasks):
            raise Conflict(
                f"only {len(named):,} of the {len(tasks):,} tasks of array {match.id} are called "
                f"{match.reading.name[:64]!r}. Give the id of the array, or of a task."
            )
        return match.reference


def _readings(text: str) -> list[_Reading]:
    if not (found := re.fullmatch(r"(.+)_(?:([0-9]{1,16})|\*)", text, re.DOTALL)):
        return [_Reading(text)]
    return [_Reading(text), _Reading(found[1], int(found[2]) if found[2] else None)]


def _is_live(job: Job) -> bool:
    """A cancelled job in its grace does not count, since its replacement is often there already."""
    if job.ended is not None:
        return False
    return job.run is None or job.run.stopping_as is not Outcome.CANCELLED


def _require_one(text: str, user: str, matches: Sequence[_Match], which: str) -> None:
    if len(matches) > 1:
        ids = first_few([match.reference for match in sorted(matches, key=_BY_ID)], IDS_LISTED)
        raise Conflict(f"{text[:64]!r} names several of {user}'s jobs {which}: {ids}. Give an id.")
