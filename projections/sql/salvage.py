"""Finds damage in a SQLite file, and replaces the file with a copy of the store's readable rows.

SQLite cannot repair a page, or even drop the table that holds it.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Table

from tenure.projections.sql.database import Database, DatabaseUnavailable, is_damage
from tenure.projections.sql.store.output_space import ROW_BYTES
from tenure.projections.sql.tables import STORE, output
from tenure.schemas.errors import BadInput
from tenure.schemas.formats import Format

LAST_ROWID = 2**63 - 1
EXACT_ROWS = 1024  # After this many bad rows in a row, several pages, the search takes strides.

_TABLE_NAMES = "SELECT tbl_name FROM sqlite_master"
# A job's rows are numbered from 1, and add up to its size. 0.1.0 kept no sizes.
_JOBS_THAT_LOST_OUTPUT = f"""
    SELECT job FROM output GROUP BY job HAVING max(number) > count(*)
    UNION SELECT job FROM output_sizes AS sizes WHERE size > (
        SELECT coalesce(sum({ROW_BYTES} + length(data) + coalesce(length(stderr), 0)), 0)
        FROM output WHERE job = sizes.job
    )
"""
_ADD_GAP = """
    INSERT INTO output (job, number, run, host, start, "end", data, cut)
    VALUES (?, ?, 0, '', 0, 0, x'', 'a part was on a damaged page of the database')
"""


class Salvage(NamedTuple):
    """Where the damaged file was moved, and the store's tables that lost rows."""

    old_file: Path
    incomplete: list[str]


def find_damage(path: Path, *, thorough: bool = False) -> str | None:
    """SQLite's words for the first fault. A thorough check also compares indexes with rows."""
    check = "integrity_check" if thorough else "quick_check"
    try:
        with closing(sqlite3.connect(path)) as connection:
            result: str = connection.execute(f"PRAGMA {check}(1)").fetchone()[0]
    except sqlite3.Error as error:
        if is_damage(error):
            return str(error)
        raise DatabaseUnavailable(
            f"cannot check {path}: {error}. Run this as its owner."
        ) from error
    return None if result == "ok" else result.rpartition("\n")[2]


async def salvage(path: Path) -> Salvage:
    """Replace the file, and keep the damaged one beside it. The projections are left empty."""
    new, old = path.with_name(f"{path.name}.new"), _unused_name(path)
    try:
        _remove(new)
        await (await Database.open(new)).close()
        with (
            closing(_open_exclusively(path)) as source,
            closing(sqlite3.connect(new)) as target,
            target,
        ):
            _copy_identity(source, target, path)
            incomplete = [table.name for table in STORE if not _copy(source, target, table)]
            if output.name in incomplete:
                _mark_lost_output(target)
        original = path.stat()
        os.chown(new, original.st_uid, original.st_gid)
        new.chmod(original.st_mode)
        old.hardlink_to(path)
        for suffix in ("-wal", "-shm"):  # SQLite would apply the old write-ahead log to it.
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").replace(f"{old}{suffix}")
        new.replace(path)
    except (sqlite3.Error, OSError) as error:
        raise DatabaseUnavailable(
            f"cannot write a new database beside {path}: {error}. "
            "See that its disk has room for a copy, and can be written."
        ) from error
    finally:
        _remove(new)
    return Salvage(old, incomplete)


def _unused_name(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in count(1))
    return next(name for name in names if not name.exists())


def _remove(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def _open_exclusively(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=1, isolation_level=None)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    connection.execute("PRAGMA writable_schema = ON")  # This lets it read past a damaged schema.
    try:
        connection.executescript("BEGIN EXCLUSIVE; COMMIT")
    except sqlite3.Error as error:
        if not is_damage(error):
            connection.close()
            raise BadInput(
                f"the database {path} is damaged, and cannot be replaced: {error}. Stop "
                "`tenure up`, or every `tenure serve`, and run this again. Running jobs go on."
            ) from error
    return connection


def _copy_identity(source: sqlite3.Connection, target: sqlite3.Connection, path: Path) -> None:
    """Refuse a newer release's file, and keep the origin, which says whose database it is."""
    for (version,) in filter(None, _rows(source, "alembic_version", ["version_num"])):
        Format.DATABASE.check(int(version) if str(version).isdecimal() else 0, path)
    for origin in filter(None, _rows(source, "position", ["origin"])):
        target.execute("UPDATE position SET origin = ?", origin)


def _copy(source: sqlite3.Connection, target: sqlite3.Connection, table: Table) -> bool:
    """Whether all rows were read. An earlier release's file lacks some tables and columns."""
    try:
        present = {row[1] for row in source.execute(f'PRAGMA table_info("{table.name}")')}
        if not present:
            return table.name not in {row[0] for row in source.execute(_TABLE_NAMES)}
    except sqlite3.Error:
        return False
    columns = [column.name for column in table.c if column.name in present]
    marks = ", ".join("?" * len(columns))
    insert = f'INSERT OR IGNORE INTO "{table.name}" ({_listed(columns)}) VALUES ({marks})'
    is_whole = True
    for row in _rows(source, table.name, columns):
        is_whole &= row is not None and target.execute(insert, row).rowcount == 1
    return is_whole


def _mark_lost_output(target: sqlite3.Connection) -> None:
    """Put a gap in place of each job's first lost row, so that readers are told of the loss."""
    for (job,) in target.execute(_JOBS_THAT_LOST_OUTPUT).fetchall():
        present = {n for (n,) in target.execute("SELECT number FROM output WHERE job = ?", (job,))}
        target.execute(_ADD_GAP, (job, next(n for n in count(1) if n not in present)))


def _rows(source: sqlite3.Connection, table: str, columns: list[str]) -> Iterator[Any]:
    """Each row, or None for one that cannot be read. A scan would end at the first bad page."""
    query = f'SELECT rowid, {_listed(columns)} FROM "{table}" WHERE rowid >= ? ORDER BY 1 LIMIT 1'
    rowid = failures = 0
    while rowid <= LAST_ROWID:
        try:
            if (row := source.execute(query, (rowid,)).fetchone()) is None:
                return
        except sqlite3.Error:
            failures += 1 + failures // EXACT_ROWS
            rowid += 1 + failures // EXACT_ROWS
            yield None
        else:
            rowid, failures = max(rowid, row[0]) + 1, 0
            yield row[1:]


def _listed(columns: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)
