"""Keeps the agent's file and process work off the event loop, where heartbeats must not wait."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

THREADS = 4


class Disk:
    def __init__(self) -> None:
        # Not the loop's own threads: those look up the API's address.
        self._threads = ThreadPoolExecutor(THREADS, "tenure-agent")

    async def do(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
