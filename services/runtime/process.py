"""Runs services in the foreground until a signal comes or one of them fails."""

import asyncio
import ctypes
import gc
import logging
import resource
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any

from tenure.schemas.errors import TenureError, first_error
from tenure.services.runtime.log_format import start_logging

Work = Coroutine[Any, Any, object]
StartService = Callable[[str, Callable[[], Work]], None]  # takes a service's name and its `run`

OPEN_FILES = 65536  # An agent needs one for each run, and an API up to four for each agent.


def run_until_stopped(work: Work, log_level: int = logging.INFO, log_form: str = "plain") -> bool:
    """Whether a signal stopped it. Raises the first failure of `work` or of its services."""
    try:
        start_logging(log_level, log_form)
    except TenureError:
        work.close()
        raise
    _allow_open_files()
    tune_memory()
    try:
        return asyncio.run(_cancel_on_signal(work))
    except ExceptionGroup as failures:
        first = first_error(failures)
        raise first from first.__cause__


@asynccontextmanager
async def service_group() -> AsyncIterator[StartService]:
    """Services run until the block ends. One that ends first fails it, so that someone sees."""
    tasks = []

    async def watch(name: str, service: Callable[[], Work]) -> None:
        await service()
        raise TenureError(f"the {name} ended by itself. Running jobs go on. Start this again.")

    async with asyncio.TaskGroup() as group:
        yield lambda name, service: tasks.append(group.create_task(watch(name, service)))
        for task in tasks:
            task.cancel()


async def announce_and_wait(news: str) -> None:
    """Print the line that scripts wait for, and stay until stopped."""
    announce(f"ready {news}")
    await asyncio.Future()


def announce(line: str) -> None:
    """Tell whoever started this. Their full disk or closed pipe must not stop a cluster."""
    with suppress(OSError):
        print(line, flush=True)


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))


async def _cancel_on_signal(work: Work) -> bool:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup leaves it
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


# MERGED: Suits Python's collector and C's allocator to a service that holds a large cluster for long.

# The default of 700 has the whole cluster searched every few thousand submissions.
OBJECTS_BETWEEN_COLLECTIONS = 10_000
# Left alone, glibc raises both to the size of a snapshot or a listing, and then never returns one.
OWN_MAPPING_BYTES = 1024 * 1024
KEPT_FREE_BYTES = 2 * OWN_MAPPING_BYTES
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_memory() -> None:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, OWN_MAPPING_BYTES)
        mallopt(_M_TRIM_THRESHOLD, KEPT_FREE_BYTES)
