"""The mark by which a run's supervisor knows of a `CheckpointTimer`, and of its last call.

The mark is an empty file in memory, which the process keeps open and touches. The supervisor finds
it by name in /proc/PID/fd. So it needs no path, variable or permission, it is seen inside a
container, and CRIU restores it with the process on any host.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_NAME = "tenure-checkpoint-timer"


def touch_mark() -> None:
    """It never fails: on a system that has no such files, there is no supervisor either."""
    if (mark := _own_mark()) is not None:
        with suppress(OSError):
            os.utime(mark)


def last_touched(pids: Iterable[int]) -> float | None:
    """When any of the processes last touched its mark, by the wall clock. None with no mark."""
    times = []
    for link, target in open_files(pids):
        if target == f"/memfd:{_NAME} (deleted)":
            with suppress(OSError):
                times.append(link.stat().st_mtime)
    return max(times, default=None)


def open_files(pids: Iterable[int]) -> list[tuple[Path, str]]:
    """Each descriptor's link in /proc, and what it leads to."""
    found = []
    for pid in pids:
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    found.append((link, str(link.readlink())))
    return found


@cache
def _own_mark() -> int | None:
    with suppress(OSError, AttributeError, ImportError):
        if hasattr(os, "memfd_create"):
            return os.memfd_create(_NAME)
        # A Python that was built against an old C library lacks the call, though the host has it.
        import ctypes

        close_on_exec = 1
        mark: int = ctypes.CDLL(None).memfd_create(_NAME.encode(), close_on_exec)
        return mark if mark >= 0 else None
    return None
