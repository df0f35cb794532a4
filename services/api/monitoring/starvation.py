"""Finds the job widths and budgets that a live cluster leaves waiting while it serves others."""

import asyncio
from collections.abc import Iterator

from tenure.projections.accounting.flow_balance import (
    SHARE_RECEIVED,
    JobProgress,
    StarvedClass,
    count_flows,
    find_starved,
)
from tenure.projections.sql.database import Database
from tenure.projections.sql.history import progress_of_ended_jobs, runtime_of_live_jobs
from tenure.projections.sql.position import read_position
from tenure.projections.state.pool import Pool
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.http.monitoring import Starved
from tenure.schemas.units import MINUTE, Millis
from tenure.services.api.replica.follower import Follower

FRESH_FOR = MINUTE  # For a window of 7 days. It scales with the window.


class StarvationMonitor:
    """Every listing of jobs asks for this, so one result is cached for all callers."""

    def __init__(self, follower: Follower, database: Database) -> None:
        self._follower, self._database = follower, database
        self._lock = asyncio.Lock()
        self._starved: list[Starved] = []
        self._stale_at: Millis = 0

    async def starved(self) -> list[Starved]:
        async with self._lock:
            if self._follower.now() >= self._stale_at and not await self._is_sql_far_behind():
                self._starved = await self._find()
                policy = self._follower.cluster.config.policy
                self._stale_at = self._follower.now() + policy.scaled(FRESH_FOR)
            return self._starved

    async def _is_sql_far_behind(self) -> bool:
        """During a rebuild SQL lacks the jobs that were served, and a class would seem starved."""
        step, position = self._follower.step, await read_position(self._database)
        return position.step < step and position.time < self._follower.now() - MINUTE

    async def _find(self) -> list[Starved]:
        """This does not wait for SQL to catch up, since the last few steps hardly matter."""
        cluster = self._follower.cluster
        window = cluster.config.policy.window
        progress = await progress_of_ended_jobs(self._database, self._follower.now() - window)
        ran = await runtime_of_live_jobs(self._database)
        now = self._follower.now()
        pools = cluster.pools_for(gpus=1)
        for pool in pools:
            progress.update(_live_progress(pool, ran, now))
        accounts = (each for pool in pools for each in pool.ledger.accounts.items())
        satisfied = {name for name, each in accounts if each.use_in_window(now) >= SHARE_RECEIVED}
        classes = find_starved(count_flows(progress, window), satisfied)
        # A class with no overdue job has recovered.
        return [_view(starved) for starved in classes if starved.worst.overdue]


def _live_progress(pool: Pool, ran: dict[int, Millis], now: Millis) -> Iterator[JobProgress]:
    """Held jobs are left out, since they do not wait for the policy."""
    for budget, running in pool.running.items():
        if budget != ROOT:
            yield from (JobProgress(job.width, job.budget) for job in running.values())
    for job in (*pool.budgeted, *pool.reserved.values()):
        if job.min_runtime:
            since, worked = job.submitted if job.runs else job.queued_since, ran.get(job.id, 0)
            yield JobProgress(job.width, job.budget, now - since - worked, worked, waiting=True)


def _view(starved: StarvedClass) -> Starved:
    flow = starved.worst
    figures = flow.jobs, flow.overdue, flow.balance, flow.longest_wait
    return Starved(flow.by, flow.name, *figures, sentence=f"{starved}.")
