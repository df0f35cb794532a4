"""Damages a SQLite file as a failing disk would."""

import sqlite3
from contextlib import closing


def corrupt_page(path, table=None, holding=None):
    """Overwrite the root page of `table`, or else the first page that has the bytes `holding`."""
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (size,) = connection.execute("PRAGMA page_size").fetchone()
        roots = dict(connection.execute("SELECT name, rootpage FROM sqlite_master"))
    page = roots[table] - 1 if table else path.read_bytes().index(holding) // size
    with path.open("r+b") as file:
        file.seek(page * size)
        lost = file.read(size)
        file.seek(page * size)
        file.write(b"\xff" * size)
    return lost
