"""Runs services in the foreground until a signal comes or one of them fails."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from tenure.schemas.errors import TenureError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Work = Coroutine[Any, Any, object]


def run_until_stopped(work: Work) -> None:
    """Return after a stop signal. Raise the first failure of `work` or of its services."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("tenure").setLevel(logging.INFO)
    try:
        asyncio.run(_cancel_on_signal(work))
    except ExceptionGroup as failures:
        first: Exception = failures
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from first.__cause__


async def keep_running(name: str, service: Callable[[], Work]) -> None:
    """A service runs for ever. One that ends takes the others down, so that someone sees it."""
    await service()
    raise TenureError(f"the {name} ended by itself. Running jobs go on. Start this command again.")


def say(line: str) -> None:
    """Tell whoever started this. Their full disk or closed pipe must not stop a cluster."""
    with suppress(OSError):
        print(line, flush=True)


async def _cancel_on_signal(work: Work) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

    def stop() -> None:
        task.cancel()
        for each in STOP_SIGNALS:  # A second signal ends the process at once, which is safe too.
            loop.remove_signal_handler(each)
            signal.signal(each, signal.SIG_DFL)

    for each in STOP_SIGNALS:
        loop.add_signal_handler(each, stop)
    with suppress(asyncio.CancelledError):
        await task
