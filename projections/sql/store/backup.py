"""Backing up and restoring the store. A backup from either kind of database loads into the other.

A restored journal may be older than the store, and will then give the same ids to new jobs. So
`trim_store` removes the rows that the journal knows nothing of, after an import and at each start.
"""

import logging
from collections.abc import AsyncGenerator, Iterable
from itertools import chain, islice
from typing import Any

import msgspec
from sqlalchemy import (
    Column,
    ColumnElement,
    Table,
    delete,
    exc,
    func,
    insert,
    literal,
    select,
    tuple_,
    update,
)

from tenure.projections.replica import Replica
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.sql.rows import values_of
from tenure.projections.sql.store.keys import FOUND_EMPTY, LAST_UNDATED_RUN, shared_key
from tenure.projections.sql.tables import (
    STORE,
    notification_position,
    notification_settings,
    notifications,
    output,
    secrets,
    sessions,
    shell_pieces,
    shells,
    tokens,
)
from tenure.projections.state.cluster import Cluster
from tenure.schemas.errors import BadInput
from tenure.streams.log import Log

ROWS_PER_RECORD = 32  # A row of output may hold a megabyte.

_TABLES = {table.name: table for table in STORE}
_RECORD = msgspec.msgpack.Decoder(tuple[str, list[dict[str, Any]]])
_WITHOUT_TOKEN = sessions.c.token.not_in(select(tokens.c.id))  # A new token would get that id.
_PIECES_HELD = select(func.count()).where(
    *(shell_pieces.c[name] == shells.c[name] for name in ("user", "name", "archive"))
)
_WITHOUT_FILES = _PIECES_HELD.scalar_subquery() != shells.c.pieces
_WITH_STEPS = (secrets, notification_settings, notification_position)

logger = logging.getLogger(__name__)


async def dump_store(database: Database) -> AsyncGenerator[bytes, None]:
    """Every row as of one moment, in MessagePack records `[table, [row, ...]]`. They hold secrets.

    Start just after reading the journal to its end, to include every environment that it names.
    """
    async with database.read_at_one_moment() as snapshot:
        for table in STORE:
            first = query = select(table).order_by(*table.primary_key).limit(ROWS_PER_RECORD)
            while found := (await snapshot.execute(query)).all():
                rows = list(map(values_of, found))
                yield msgspec.msgpack.encode((str(table.name), rows))
                last = tuple(rows[-1][column.name] for column in table.primary_key)
                query = first.where(tuple_(*table.primary_key) > last)


async def restore_store(database: Database, records: Iterable[bytes]) -> int:
    """Load all of the records into an empty store, or none, and return the number of rows."""
    count, rest = 0, iter(records)
    # Reaching the first record means reading past the whole journal, too long to hold a lock.
    first = list(islice(rest, 1))
    async with database.write("tokens") as transaction:
        for table in STORE:
            if (await transaction.execute(select(table).limit(1))).first():
                raise BadInput(
                    f"the database {database.name} already holds {table.name}. "
                    "Restore into an empty one."
                )
        for record in chain(first, rest):
            try:
                name, rows = _RECORD.decode(record)
                await transaction.execute(insert(_TABLES[name]), rows)
            except (msgspec.DecodeError, KeyError, exc.IntegrityError) as error:
                raise BadInput("the backup's store is damaged. Use another backup.") from error
            count += len(rows)
    return count


async def trim_store(database: Database, log: Log, replica: Replica) -> None:
    """Catch the replica up with the journal, and delete the rows of jobs and runs it lacks."""
    await replica.catch_up(log)
    first = next(iter(replica.cluster.live), replica.cluster.last_job + 1)
    position = await read_position(database)
    last_runs_by_table = {
        table: await _last_runs(database, table, first) for table in STORE if "job" in table.c
    }
    steps = {table: await _highest(database, table.c.step) for table in _WITH_STEPS}
    notified_until = await _highest(database, notifications.c.added, notifications.c.job > 0)
    await replica.catch_up(log)  # Other services may have added steps and rows meanwhile.
    check_origin(database, position, replica.head.origin)
    if position.furthest_step > replica.head.step:
        return  # The log may be an older copy by mistake. If it is meant, a rebuild trims.
    for table, last_runs in last_runs_by_table.items():
        await _remove(database, table, *_unknown_to(replica.cluster, table, last_runs))
    for table in (table for table, step in steps.items() if step > replica.head.step):
        await _rewind(database, table, replica.head.step)
    if notified_until > replica.cluster.time:
        await _remove(database, notifications, notifications.c.added > replica.cluster.time)
    if await database.read(select(sessions.c.token).where(_WITHOUT_TOKEN)):
        await _remove(database, sessions, _WITHOUT_TOKEN)
    if broken := await database.read(select(shells.c.user, shells.c.name).where(_WITHOUT_FILES)):
        await _remove(database, shells, _WITHOUT_FILES)
        names = ", ".join(f"{row.user}'s {row.name}" for row in broken)
        logger.warning("these saved shells lack some of their files, and start afresh: %s", names)
    if replica.head.step:  # A store that waits for an import must stay empty.
        await shared_key(database, LAST_UNDATED_RUN, b"%d" % replica.cluster.time)
    if replica.cluster.last_job and not await _holds_any(database, tokens, output):
        await shared_key(database, FOUND_EMPTY, b"%d" % replica.cluster.time)


async def _highest(database: Database, column: Column[int], *where: ColumnElement[bool]) -> int:
    return int((await database.read(select(func.max(column)).where(*where)))[0][0] or 0)


async def _rewind(database: Database, table: Table, step: int) -> None:
    """Make rows of a later step be of this one. No configuration has the version -1."""
    values = {"step": step} | ({"version": -1} if "version" in table.c else {})
    async with database.write(table.name) as transaction:
        await transaction.execute(update(table).where(table.c.step > step).values(values))


async def _holds_any(database: Database, *tables: Table) -> bool:
    return any([await database.read(select(1).select_from(table).limit(1)) for table in tables])


async def _last_runs(database: Database, table: Table, first: int) -> dict[int, int]:
    """The highest run in the table of each job from `first` on, or 0 if it has no such column."""
    run = func.max(table.c.run) if "run" in table.c else literal(0)
    query = select(table.c.job, run.label("last")).where(table.c.job >= first).group_by(table.c.job)
    return {row.job: row.last for row in await database.read(query)}


def _unknown_to(
    cluster: Cluster, table: Table, last_runs: dict[int, int]
) -> list[ColumnElement[bool]]:
    unknown: list[ColumnElement[bool]] = [
        (table.c.job == id) & (table.c.run > job.runs)
        for id, run in last_runs.items()
        if (job := cluster.jobs.get(id)) and run > job.runs
    ]
    if (last := max(last_runs, default=0)) > cluster.last_job:
        unknown.append(table.c.job.between(cluster.last_job + 1, last))
    return unknown


async def _remove(database: Database, table: Table, *conditions: ColumnElement[bool]) -> None:
    if conditions:
        async with database.write("trimming") as transaction:
            for condition in conditions:
                await transaction.execute(delete(table).where(condition))
