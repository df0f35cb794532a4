"""The past's part of a flow balance: the jobs that ended, and how long the others have run."""

from collections import Counter

from sqlalchemy import case, func, select

from tenure.projections.flow import Stay
from tenure.projections.sql.database import Database
from tenure.projections.sql.tables import jobs, runs
from tenure.schemas.units import Millis


async def ended_stays(database: Database, since: Millis) -> Counter[Stay]:
    """Of budgeted GPU jobs. Those that ran are all alike, so millions come back as a few rows."""
    waited = case((jobs.c.runs == 0, jobs.c.ended - jobs.c.submitted)).label("waited")
    ended = (
        select(jobs.c.gpus, jobs.c.budget, waited)
        .where(jobs.c.ended >= since, jobs.c.min_runtime > 0, jobs.c.gpus > 0)
        .subquery()
    )
    stays = Counter[Stay]()
    for row in await database.read(select(*ended.c, func.count().label("jobs")).group_by(*ended.c)):
        withdrawn = row.waited is not None
        stays[Stay(row.gpus, row.budget, row.waited or 0, withdrawn=withdrawn)] = row.jobs
    return stays


async def time_run(database: Database) -> dict[int, Millis]:
    """The length of the ended runs of each job that has some, and has not ended itself."""
    query = (
        select(runs.c.job, func.sum(runs.c.end - runs.c.start).label("length"))
        .join(jobs, jobs.c.id == runs.c.job)
        .where(jobs.c.ended.is_(None), runs.c.end.is_not(None))
        .group_by(runs.c.job)
    )
    return {row.job: int(row.length) for row in await database.read(query)}
