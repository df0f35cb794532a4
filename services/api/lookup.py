"""Finds jobs and runs on either side of the seam: the fold has the present, and SQL the past.

SQL trails the fold, so whatever is read there first waits for the processor to reach the fold.
"""

import asyncio
from collections.abc import Collection
from itertools import islice
from operator import attrgetter

from tenure.projections.folds.jobs import Job
from tenure.projections.runs import RunStory
from tenure.projections.sql.database import Database
from tenure.projections.sql.history import History
from tenure.projections.sql.position import check_origin, read_position
from tenure.schemas.config import ROOT, is_within
from tenure.schemas.units import Millis
from tenure.services.api.errors import NotFound
from tenure.services.api.follower import Follower, patiently

POLL_SECONDS = 0.02


class Lookup:
    def __init__(self, follower: Follower, database: Database) -> None:
        self._follower = follower
        self._cluster = follower.cluster
        self._database = database
        self._history = History(database)

    async def history(self, past: Millis | None = None) -> History:
        """SQL, once it holds every step that the fold does, or else all up to the time `past`."""
        step = self._follower.step
        async with patiently("the processor, which keeps the history in SQL,"):
            while True:
                position = await read_position(self._database)
                if position.step >= step or (past is not None and position.time > past):
                    break
                await asyncio.sleep(POLL_SECONDS)
        if step:
            check_origin(self._database, position, self._follower.replica.head.origin)
        return self._history

    async def job(self, id: int) -> Job:
        if id > self._cluster.last_job:
            await self._follower.level()
        job = self._cluster.jobs.get(id)
        if job is None and 0 < id <= self._cluster.last_job:
            job = await (await self._forgotten()).ended_job(id)
        if job is None:
            raise NotFound(f"there is no job {id}. `tenure jobs --all` lists them.")
        return job

    async def jobs(
        self, ended_too: bool, user: str | None, budget: str, after: int, limit: int
    ) -> list[Job]:
        cluster, forgotten = self._cluster, []
        if ended_too and self._has_forgotten():
            ids = range(after + 1, cluster.last_job + 1)
            forgotten = await (await self._forgotten()).ended_jobs(ids, user, budget, limit)
        known = (
            job
            for id, job in (cluster.jobs if ended_too else cluster.live).items()
            if id > after
            and user in (None, job.request.user)
            and (budget == ROOT or is_within(job.budget, budget))
        )
        if not ended_too:
            return list(islice(known, limit))
        found = [*known, *(job for job in forgotten if job.id not in cluster.jobs)]
        return sorted(found, key=attrgetter("id"))[:limit]

    async def jobs_with_keys(self, user: str, keys: Collection[str]) -> list[Job]:
        found = [job for key in keys if (job := self._cluster.keys.get((user, key)))]
        unknown = [key for key in keys if (user, key) not in self._cluster.keys]
        if unknown and self._has_forgotten():
            found += await (await self._forgotten()).ended_jobs_with_keys(user, unknown)
        return found

    async def runs(self, job: int, numbers: range) -> list[RunStory]:
        """The fold's part is as of the call. What SQL adds has ended, and cannot change."""
        stories = {n: story for n in numbers if (story := self._follower.run_story(job, n))}
        if len(stories) < len(numbers):
            ended = await (await self.history()).ended_runs(job)
            stories = {story.run: story for story in ended} | stories
        return [stories[number] for number in numbers if number in stories]

    def _has_forgotten(self) -> bool:
        return len(self._cluster.jobs) < self._cluster.last_job

    async def _forgotten(self) -> History:
        """The fold forgets the oldest first, so there is seldom any need to wait."""
        return await self.history(past=self._cluster.ended[0].ended)
