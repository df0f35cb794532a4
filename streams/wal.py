"""Switches a SQLite file to write-ahead logging, while other processes may be opening it too."""

import sqlite3
import time

from tenure.schemas.system.retry import backoff


def switch_to_wal(cursor: sqlite3.Cursor, wait_seconds: float) -> None:
    pauses = backoff(0.001, 0.05, timeout=wait_seconds)
    while True:
        try:
            cursor.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # If two connections switch a new file at once, one fails without the busy timeout.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or not (pause := next(pauses, None)):
                raise
            time.sleep(pause)
