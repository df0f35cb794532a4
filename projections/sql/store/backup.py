"""The store as a series of records for a backup. Either kind of database loads the other's."""

import logging
from collections.abc import AsyncGenerator, Iterable
from itertools import chain, islice
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Table, delete, exc, func, insert, literal, select, tuple_

from tenure.projections.replica import Replica
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import check_origin, read_position
from tenure.projections.sql.rows import values_of
from tenure.projections.sql.store.keys import FOUND_EMPTY, LAST_UNDATED_RUN, shared_key
from tenure.projections.sql.tables import STORE, output, sessions, shell_pieces, shells, tokens
from tenure.projections.state.cluster import Cluster
from tenure.schemas.errors import BadInput
from tenure.streams.log import Log

ROWS_PER_RECORD = 32  # A row of output may hold a megabyte.

_TABLES = {table.name: table for table in STORE}
_RECORD = msgspec.msgpack.Decoder(tuple[str, list[dict[str, Any]]])


async def dump_store(database: Database) -> AsyncGenerator[bytes, None]:
    """Every row, as MessagePack: `[table, [row, ...]]`. They hold secrets.

    All are as of the moment at which it begins. Begin just after reading the journal to its end:
    then every environment that the journal names is here.
    """
    async with database.read_at_one_moment() as moment:
        for table in STORE:
            first = query = select(table).order_by(*table.primary_key).limit(ROWS_PER_RECORD)
            while found := (await moment.execute(query)).all():
                rows = list(map(values_of, found))
                yield msgspec.msgpack.encode((str(table.name), rows))
                last = tuple(rows[-1][column.name] for column in table.primary_key)
                query = first.where(tuple_(*table.primary_key) > last)


async def restore_store(database: Database, records: Iterable[bytes]) -> int:
    """Fill an empty store with all of the records or none, and give the number of rows."""
    count, rest = 0, iter(records)
    first = list(islice(rest, 1))  # It lies behind a whole journal, and a transaction may not idle.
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


# MERGED: Removes from the store whatever belongs to a later moment than the journal's end.
# MERGED:
# MERGED: A restored journal gives its next ids to new jobs, which must not inherit another job's rows. So
# MERGED: this runs after an import, and at each start, before anything is decided.

logger = logging.getLogger(__name__)

_WITHOUT_TOKEN = sessions.c.token.not_in(select(tokens.c.id))  # That id would be given again.
_PIECES_HELD = select(func.count()).where(
    *(shell_pieces.c[name] == shells.c[name] for name in ("user", "name", "archive"))
)
_WITHOUT_FILES = _PIECES_HELD.scalar_subquery() != shells.c.pieces


async def trim_store(database: Database, log: Log, replica: Replica) -> None:
    """The replica is brought up to the journal's end."""
    await replica.catch_up(log)
    first = next(iter(replica.cluster.live), replica.cluster.last_job + 1)
    position = await read_position(database)
    held = {table: await _last_runs(database, table, first) for table in STORE if "job" in table.c}
    await replica.catch_up(log)  # after the store was read, since other services may be running
    check_origin(database, position, replica.head.origin)
    if position.step > replica.head.step:
        return  # This may be the wrong copy of the log. Whoever knows better runs a rebuild.
    for table, last_runs in held.items():
        await _remove(database, table, *_unknown_to(replica.cluster, table, last_runs))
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


async def _holds_any(database: Database, *tables: Table) -> bool:
    return any([await database.read(select(1).select_from(table).limit(1)) for table in tables])


async def _last_runs(database: Database, table: Table, first: int) -> dict[int, int]:
    """By job, from the job `first` on. It is 0 in a table whose rows name no run."""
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
