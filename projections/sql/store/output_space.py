"""The disk space of stored output: quotas, removal by age or on request, and shrinking SQLite."""

import asyncio
import logging
import math
import shutil
import sqlite3
import time
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Select,
    Table,
    delete,
    exists,
    func,
    insert,
    literal,
    select,
    tuple_,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.keys import FOUND_EMPTY
from tenure.projections.sql.tables import jobs, keys, output
from tenure.projections.sql.tables import output_sizes as sizes
from tenure.schemas.config.cluster import Config
from tenure.schemas.system.disk import has_room_for_output
from tenure.schemas.units import MIB, Millis, format_duration, format_size

ROW_BYTES = 128  # what a row costs beside its data
FRESH_SECONDS = 5.0  # how long an API may overlook what another API has stored or deleted
JOBS_AT_ONCE = 500
ROWS_AT_ONCE = 2000
BYTES_AT_ONCE = 4 * MIB  # SQLite's log grows by what one transaction deletes.
PAGES_AT_ONCE = 1024  # This keeps the write-ahead log small, and lets other writers in.
LOCKED_SECONDS = 5
_INCREMENTAL = 2  # a value of `PRAGMA auto_vacuum`

logger = logging.getLogger(__name__)

_ROW_SIZE = (output.c.end - output.c.start + ROW_BYTES).label("size")
_TAKES_ROOM = sizes.c.size > 0
_SUM = func.sum(sizes.c.size).label("size")
_BY_USER = select(sizes.c.user, _SUM).where(_TAKES_ROOM).group_by(sizes.c.user)
_MAKE_ROOM = "See `tenure logs --sizes`, and make room with `tenure logs ID --delete`"


class OutputSpace:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._used = Counter[str]()
        self._read_at = -math.inf
        self._reading = asyncio.Lock()
        self._purging = asyncio.Lock()
        self._found_empty_at: Millis | None = None

    async def refresh(self) -> None:
        async with self._reading:
            if time.monotonic() - self._read_at > FRESH_SECONDS:
                found = await self._database.read(_BY_USER)
                self._used = Counter({row.user: int(row.size) for row in found})
                self._read_at = time.monotonic()

    def count(self, user: str, size: int) -> None:
        self._used[user] += size

    def refusal(self, user: str, config: Config) -> str | None:
        """Why no more of this user's output can be stored, or None if there is room."""
        own, total = config.jobs.max_output_per_person_mib, config.jobs.max_output_mib
        file = self._database.file
        if self._used[user] >= own * MIB:
            full = f"{user} has used the quota of {format_size(own)} (max_output_per_person)"
        elif self._used.total() >= total * MIB:
            full = f"the cluster has used its quota of {format_size(total)} (max_output)"
        elif file and not has_room_for_output(file, config.health.min_free_disk_mib):
            full = "the head's disk is nearly full"
        else:
            return None
        return f"{full}. {_MAKE_ROOM}"

    async def largest(self, user: str | None, limit: int) -> list[tuple[int, str, int]]:
        """The jobs with the most output, as (job, owner, bytes), of one user or of all."""
        query = select(sizes.c.job, sizes.c.user, sizes.c.size).where(_TAKES_ROOM)
        if user is not None:
            query = query.where(sizes.c.user == user)
        found = await self._database.read(query.order_by(sizes.c.size.desc()).limit(limit))
        return [(row.job, row.user, row.size) for row in found]

    async def found_empty_at(self) -> Millis:
        """When the store was found empty, or 0. Jobs that ended before then lost their output."""
        if self._found_empty_at is None:
            found = await self._database.read(select(keys).where(keys.c.name == FOUND_EMPTY))
            self._found_empty_at = int(found[0].secret) if found else 0
        return self._found_empty_at

    async def removals(self, ids: range) -> dict[int, str]:
        """For each of these jobs whose output was removed, the reason."""
        query = select(sizes.c.job, sizes.c.removed).where(
            _among(ids), sizes.c.removed.is_not(None)
        )
        return {row.job: row.removed for row in await self._database.read(query)}

    async def delete(self, ids: range, owner: str, by: str) -> int:
        """Delete these jobs' output, and return its size. Those that had any can store no more."""
        # The owner is passed in because `jobs` may lack these rows, as it does during a rebuild.
        uncounted = select(output.c.job, literal(owner).label("user"))
        await self._add_missing_sizes(uncounted.where(_among(ids, output)))
        (stored,) = await self._database.read(select(_SUM).where(_among(ids)))
        await self._remove(_among(ids), f"{by} deleted it")
        return int(stored.size or 0)

    async def expire(self, now: Millis, kept_for: Millis) -> None:
        owners = select(output.c.job, jobs.c.user).where(jobs.c.id == output.c.job)
        await self._add_missing_sizes(owners)
        expired = exists().where(jobs.c.id == sizes.c.job, jobs.c.ended < now - kept_for)
        await self._remove(expired, expiry_reason(kept_for))

    async def _add_missing_sizes(self, owners: Select[Any, Any]) -> None:
        """Measure the output that 0.1.0 stored, since it kept no sizes."""
        uncounted = owners.where(output.c.number == 1, ~exists().where(sizes.c.job == output.c.job))
        for row in await self._database.read(uncounted):
            async with self._database.write(f"output {row.job}") as transaction:
                await ensure_size(transaction, row.job, row.user)

    async def _remove(self, which: ColumnElement[bool], reason: str) -> None:
        """Mark first, so that no reader sees a part. A later call finishes an interrupted one."""
        marking = update(sizes).where(which, _TAKES_ROOM, sizes.c.removed.is_(None))
        async with self._database.write("output sizes") as transaction:
            await transaction.execute(marking.values(removed=reason))
        marked = select(sizes.c.job).where(_TAKES_ROOM, sizes.c.removed.is_not(None))
        async with self._purging:
            ids = [row.job for row in await self._database.read(marked)]
            for start in range(0, len(ids), JOBS_AT_ONCE):
                await self._purge(ids[start : start + JOBS_AT_ONCE])
            self._read_at = -math.inf
            if ids and self._database.file:
                await asyncio.to_thread(shrink_file, self._database.file)

    async def _purge(self, ids: Sequence[int]) -> None:
        key, of_jobs = (output.c.job, output.c.number), output.c.job.in_(ids)
        first_rows = select(*key, _ROW_SIZE).where(of_jobs).order_by(*key).limit(ROWS_AT_ONCE)
        while rows := await self._database.read(first_rows):
            last = rows[bisect([*accumulate(row.size for row in rows[:-1])], BYTES_AT_ONCE)]
            through = last.job, last.number
            async with self._database.write("output sizes") as transaction:
                await transaction.execute(delete(output).where(of_jobs, tuple_(*key) <= through))
        async with self._database.write("output sizes") as transaction:
            await transaction.execute(update(sizes).where(sizes.c.job.in_(ids)).values(size=0))


def expiry_reason(kept_for: Millis) -> str:
    return f"it is kept for {format_duration(kept_for)} (keep_output)"


async def ensure_size(transaction: AsyncConnection, job: int, user: str) -> bool:
    """Give the job a size row if it has none. Return False if its output was removed."""
    found = await transaction.execute(select(sizes.c.removed).where(sizes.c.job == job))
    if (known := found.first()) is not None:
        return known.removed is None
    stored = select(func.coalesce(func.sum(_ROW_SIZE), 0)).where(output.c.job == job)
    await transaction.execute(
        insert(sizes).values(job=job, user=user, size=stored.scalar_subquery())
    )
    return True


async def add_to_size(transaction: AsyncConnection, job: int, size: int) -> None:
    await transaction.execute(
        update(sizes).where(sizes.c.job == job).values(size=sizes.c.size + size)
    )


def _among(ids: range, table: Table = sizes) -> ColumnElement[bool]:
    return table.c.job.between(ids.start, ids.stop - 1)


def shrink_file(path: Path) -> None:
    """Return free pages to the disk, which deleting rows does not. This blocks."""
    try:
        with closing(sqlite3.connect(path, LOCKED_SECONDS, isolation_level=None)) as connection:
            _vacuum(connection, path)
    except (sqlite3.Error, OSError) as error:
        logger.warning("%s keeps its size for now: %s", path, error)


def _vacuum(connection: sqlite3.Connection, path: Path) -> None:
    def pragma(name: str) -> int:
        return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])

    free = pragma("freelist_count")
    if pragma("auto_vacuum") == _INCREMENTAL:
        for _ in range(0, free, PAGES_AT_ONCE):
            # `execute` would stop after the first page.
            connection.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")
    else:  # A file from 0.1.0 must be rewritten once, which takes room for two copies.
        needed = 2 * (pragma("page_count") - free) * pragma("page_size")
        if shutil.disk_usage(path).free < needed:
            raise OSError(f"its disk needs {needed:,} bytes free to rewrite it")
        connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    pragma("wal_checkpoint(TRUNCATE)")
