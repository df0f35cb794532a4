"""Makes calls that may never return, such as NVML's on a sick GPU, on one thread at most."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class Errands:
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
