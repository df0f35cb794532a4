"""Keeps blocking work off the event loop, so that a slow disk or driver delays no heartbeat."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from tenure.schemas.system.retry import backoff

T = TypeVar("T")

IO_THREADS = 4
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.01, 0.25


class IoThreads:
    """Threads for work on the state folder and on processes, which is expected to finish."""

    def __init__(self) -> None:
        # The loop's default executor resolves the API's address, so it must not fill up with this.
        self._executor = ThreadPoolExecutor(IO_THREADS, "tenure-agent")

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, function, *arguments)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


class BlockingCaller:
    """Makes calls that may never return, such as NVML's on a sick GPU, for one task at a time.

    A call does not start until the previous one has returned, so hung threads cannot pile up.
    """

    def __init__(self) -> None:
        self._previous: asyncio.Future[Any] | None = None

    async def call(self, function: Callable[[], T], timeout_seconds: float) -> T:
        """Raises TimeoutError if this call hangs, or the previous one still does."""
        async with asyncio.timeout(timeout_seconds):
            if self._previous is not None:
                await asyncio.wait([self._previous])
            result: Future[T] = Future()
            self._previous = pending = asyncio.wrap_future(result)
            # Python would wait at exit for an executor's thread, so this is a daemon.
            threading.Thread(target=_call_into, args=(function, result), daemon=True).start()
            return await asyncio.shield(pending)


def _call_into(function: Callable[[], T], result: Future[T]) -> None:
    try:
        result.set_result(function())
    except Exception as error:
        result.set_exception(error)


async def wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
    """Returns when the event is set or the time is up, whichever is first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()


async def until(condition: Callable[[], bool]) -> None:
    """Polls, as for a child's exit. asyncio's own wait would tie up a thread for each child."""
    pauses = backoff(FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS)
    while not condition():
        await asyncio.sleep(next(pauses))
