"""The mark by which a run's supervisor knows of a `CheckpointTimer`, and of its last call.

The mark is a small file in memory, which the process keeps open and touches. The supervisor finds
it by name in /proc/PID/fd. So it needs no path, variable or permission, it is seen inside a
container, and CRIU restores it with the process on any host. It is empty unless the run's
protection has been lengthened, and the supervisor then writes its new end there.
"""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

_NAME = "tenure-checkpoint-timer"
_TARGET = f"/memfd:{_NAME} (deleted)"
_TIME_BYTES = 8


def touch_mark() -> None:
    """It never fails: on a system that has no such files, there is no supervisor either."""
    if (mark := _own_mark()) is not None:
        with suppress(OSError):
            os.utime(mark)


def last_touched(pids: Iterable[int]) -> float | None:
    """When any of the processes last touched its mark, by the wall clock. None with no mark."""
    times = []
    for link, target in open_files(pids):
        if target == _TARGET:
            with suppress(OSError):
                times.append(link.stat().st_mtime)
    return max(times, default=None)


def read_protected_until() -> int:
    """The Unix time at which a lengthened protection ends, or 0."""
    if (mark := _own_mark()) is not None:
        with suppress(OSError):
            return int.from_bytes(os.pread(mark, _TIME_BYTES, 0))
    return 0


def write_protected_until(pids: Iterable[int], until: int) -> None:
    """It writes only what is news, since a write looks like a call of the timer."""
    data = until.to_bytes(_TIME_BYTES)
    for link in (link for link, target in open_files(pids) if target == _TARGET):
        with suppress(OSError), ExitStack() as stack:
            # Root writes this, and the job can put any file under that descriptor at any time. So
            # the file is pinned without being opened, and must then prove to be such a mark.
            stack.callback(os.close, pinned := os.open(link, os.O_PATH))
            stack.callback(os.close, sample := os.memfd_create("sample"))
            path = Path(f"/proc/self/fd/{pinned}")
            is_in_memory = os.fstat(pinned).st_dev == os.fstat(sample).st_dev
            if is_in_memory and str(path.readlink()) == _TARGET:
                mark = stack.enter_context(path.open("r+b", buffering=0))
                if mark.read(_TIME_BYTES) != data:
                    os.pwrite(mark.fileno(), data, 0)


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
