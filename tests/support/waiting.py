"""Waits for a condition, never for a fixed time. Each gives the probe's first true value."""

import asyncio
import inspect
import time

PATIENCE_SECONDS = 90
POLL_SECONDS = 0.03


def wait_until(probe, what="the condition", patience=PATIENCE_SECONDS):
    deadline = time.monotonic() + patience
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(POLL_SECONDS)
    return value


async def until(probe, what="the condition", patience=PATIENCE_SECONDS):
    """The probe may be a plain function or a coroutine function."""
    deadline = time.monotonic() + patience
    while True:
        value = probe()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(POLL_SECONDS)
