"""Switches a SQLite file to write-ahead logging, while other processes may be opening it too."""

import fcntl
import os
import sqlite3
from contextlib import closing
from pathlib import Path


def switch_to_wal(path: Path, wait_seconds: float, can_shrink: bool = False) -> None:
    """Call it before opening the file. `can_shrink` takes effect only in a new one."""
    # Two connections that switch a new file at once can fail or deadlock, so they take turns. The
    # lock is on the folder, since closing the file would drop SQLite's own locks on it.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with closing(sqlite3.connect(path, timeout=wait_seconds, isolation_level=None)) as db:
            if can_shrink and not db.execute("PRAGMA page_count").fetchone()[0]:
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.execute("PRAGMA journal_mode = WAL")
    finally:
        fcntl.flock(folder, fcntl.LOCK_UN)  # A child forked meanwhile would keep it past `close`.
        os.close(folder)
