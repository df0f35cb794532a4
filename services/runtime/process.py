"""Runs services in the foreground until a signal arrives or one of them fails."""

import asyncio
import ctypes
import gc
import logging
import os
import resource
import signal
import stat
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from tenure.schemas.errors import TenureError, first_error
from tenure.services.runtime.log_format import start_logging

Work = Coroutine[Any, Any, object]
StartService = Callable[[str, Callable[[], Work]], None]  # takes a service's name and `run` method

OPEN_FILES = 65536  # An agent needs one for each run, and an API up to four for each agent.
# At the default of 700, the collector scans the whole cluster every few thousand submissions.
OBJECTS_BETWEEN_COLLECTIONS = 10_000
# By default glibc raises both thresholds to the size of the largest block that was freed, such as a
# snapshot, and from then on never returns that much memory to the system.
MMAP_THRESHOLD_BYTES = 1024 * 1024
TRIM_THRESHOLD_BYTES = 2 * MMAP_THRESHOLD_BYTES
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

logger = logging.getLogger(__name__)


def run_until_stopped(
    work: Work,
    log_level: int = logging.INFO,
    log_format: str = "plain",
    *,
    stop_on_hangup: bool = False,
) -> bool:
    """Return whether a signal stopped `work`. Raise the first error of it or of its services."""
    try:
        start_logging(log_level, log_format)
    except TenureError:
        work.close()
        raise
    _allow_open_files()
    _tune_memory()
    try:
        return asyncio.run(_cancel_on_signal(work, stop_on_hangup))
    except ExceptionGroup as failures:
        first = first_error(failures)
        raise first from first.__cause__


@asynccontextmanager
async def service_group() -> AsyncIterator[StartService]:
    """Run services until the block ends. If one of them ends first, the block fails."""
    tasks = []

    async def watch(name: str, service: Callable[[], Work]) -> None:
        await service()
        raise TenureError(f"the {name} ended unexpectedly. Running jobs go on. Restart it.")

    async with asyncio.TaskGroup() as group:
        yield lambda name, service: tasks.append(group.create_task(watch(name, service)))
        for task in tasks:
            task.cancel()


def hangups() -> asyncio.Event:
    """An event that each SIGHUP sets. Only the one from the last call is set."""
    hangup = asyncio.Event()

    def on_hangup() -> None:
        logger.info(
            "SIGHUP: certificates and token files are read again. The configuration changes only "
            "by `tenure apply`, and SIGTERM stops this process."
        )
        hangup.set()

    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, on_hangup)
    return hangup


async def announce_and_wait(detail: str) -> None:
    """Print the `ready` line that scripts wait for, then wait until cancelled."""
    announce(f"ready {detail}")
    await asyncio.Future()


def announce(line: str) -> None:
    """Print a line and ignore errors: a full disk or a closed pipe must not stop a cluster."""
    with suppress(OSError):
        print(line, flush=True)


def is_output_shared() -> bool:
    """Whether standard output goes to systemd's journal, or to a file that others can read."""
    found = os.fstat(1)
    if os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}":
        return True
    if not (stat.S_ISREG(found.st_mode) and found.st_mode & (stat.S_IRGRP | stat.S_IROTH)):
        return False
    try:
        folders = Path("/proc/self/fd/1").readlink().parents
        return all(each.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for each in folders)
    except OSError:
        return True


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


async def _cancel_on_signal(work: Work, stop_on_hangup: bool) -> bool:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    signals = [signal.SIGINT, signal.SIGTERM]
    if not stop_on_hangup:
        hangups()
    elif signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup sets it to be ignored.
        signals.append(signal.SIGHUP)

    def stop() -> None:
        task.cancel()
        for each in signals:  # A second signal ends the process at once, which is safe too.
            loop.remove_signal_handler(each)
            signal.signal(each, signal.SIG_DFL)

    for each in signals:
        loop.add_signal_handler(each, stop)
    with suppress(asyncio.CancelledError):
        await task
    return task.cancelled()


def _tune_memory() -> None:
    """Tune the garbage collector and malloc for a process that holds a large cluster for long."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)
