"""Makes calls that may never return, such as NVML's on a sick GPU, on one thread at most."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class BlockingCaller:
    """For one caller at a time. A call that was given up on holds back those after it."""

    def __init__(self) -> None:
        self._last: asyncio.Future[Any] | None = None

    async def do(self, call: Callable[[], T], patience_seconds: float) -> T:
        """Raises TimeoutError if this call, or the one before it, hangs."""
        async with asyncio.timeout(patience_seconds):
            if self._last is not None:
                await asyncio.wait([self._last])
            answer: Future[T] = Future()
            self._last = awaited = asyncio.wrap_future(answer)
            # Not an executor's thread: Python waits for those before it exits.
            threading.Thread(target=_answer, args=(call, answer), daemon=True).start()
            return await asyncio.shield(awaited)


def _answer(call: Callable[[], T], answer: Future[T]) -> None:
    try:
        answer.set_result(call())
    except Exception as error:
        answer.set_exception(error)


# MERGED: Keeps the agent's file and process work off the event loop, where heartbeats must not wait.


IO_THREADS = 4


class IoThreads:
    def __init__(self) -> None:
        # Not the loop's own threads: those look up the API's address.
        self._threads = ThreadPoolExecutor(IO_THREADS, "tenure-agent")

    async def do(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
