"""Writes a file atomically, and checks that a disk has room for jobs' output."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tenure.schemas.units import MIB, MiB

MARGIN_MIB = 1024  # Output stops this far above `min_free_disk`, so it never degrades a host.
PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write a file that only its owner can read. It replaces `path` unless the block raises."""
    descriptor, name = tempfile.mkstemp(PARTIAL_SUFFIX, f".{path.name[:40]}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def has_room_for_output(path: Path, min_free_mib: MiB, share: float = 1) -> bool:
    """Whether `share` of the space that is reserved for the journal and for runs' records is free.

    A small disk reserves at most a quarter of its size.
    """
    disk = os.statvfs(path)
    reserve = min((min_free_mib + MARGIN_MIB) * MIB, disk.f_blocks * disk.f_frsize // 4)
    return disk.f_bavail * disk.f_frsize >= share * reserve
