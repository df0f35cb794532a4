"""Turns a SQLite file to write-ahead logging, while others may be opening it too."""

import sqlite3
import time


def switch_to_wal(cursor: sqlite3.Cursor, wait_seconds: float) -> None:
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            cursor.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # Of two that turn a new file to WAL at once, one is refused without waiting.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
