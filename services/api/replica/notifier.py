"""Lets a long poll sleep until its subject, such as a job or a host, has changed."""

import asyncio
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress


class Notifier:
    def __init__(self) -> None:
        self._listeners: dict[Hashable, set[asyncio.Event]] = {}

    def notify(self, subject: Hashable) -> None:
        for event in self._listeners.get(subject, ()):
            event.set()

    @contextmanager
    def subscribe(self, subject: Hashable) -> Iterator[asyncio.Event]:
        """Subscribe before checking the state, so that no change in between is missed."""
        event = asyncio.Event()
        self._listeners.setdefault(subject, set()).add(event)
        try:
            yield event
        finally:
            self._listeners[subject].discard(event)
            if not self._listeners[subject]:
                del self._listeners[subject]

    async def wait_until(
        self, subject: Hashable, condition: Callable[[], object], seconds: float
    ) -> bool:
        """Wait up to `seconds` for the condition, and return whether it holds."""
        if not condition() and seconds > 0:
            deadline = deadline_in(seconds)
            with self.subscribe(subject) as event:
                while not condition() and await notified(event, deadline):
                    pass
        return bool(condition())


def deadline_in(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


async def notified(event: asyncio.Event, deadline: float) -> bool:
    """Sleep until the event is set, clear it, and return whether that was before the deadline."""
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set and deadline_in(0) < deadline
