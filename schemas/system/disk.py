"""Writes a private file so that it appears whole, or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tenure.schemas.units import MIB, MiB

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that only its owner can read. It takes the place of `path` if the block ends well."""
    descriptor, name = tempfile.mkstemp(PARTIAL_SUFFIX, f".{path.name[:40]}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


# MERGED: The room on a disk that jobs' output leaves for the journal and the records of runs.

MARGIN_MIB = 1024  # above `min_free_disk`, so that output never makes a host degraded


def has_room_for_output(path: Path, min_free_mib: MiB, share: float = 1) -> bool:
    """Whether this share of the reserve is free. A small disk reserves only a quarter of itself."""
    disk = os.statvfs(path)
    reserve = min((min_free_mib + MARGIN_MIB) * MIB, disk.f_blocks * disk.f_frsize // 4)
    return disk.f_bavail * disk.f_frsize >= share * reserve
