"""Lets a request sleep until there is news of its one subject."""

import asyncio
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress


class Notifier:
    def __init__(self) -> None:
        self._listeners: dict[Hashable, set[asyncio.Event]] = {}

    def ring(self, subject: Hashable) -> None:
        for news in self._listeners.get(subject, ()):
            news.set()

    @contextmanager
    def listening(self, subject: Hashable) -> Iterator[asyncio.Event]:
        """Listen before looking, and nothing that happens in between is missed."""
        news = asyncio.Event()
        self._listeners.setdefault(subject, set()).add(news)
        try:
            yield news
        finally:
            self._listeners[subject].discard(news)
            if not self._listeners[subject]:
                del self._listeners[subject]

    async def until(self, subject: Hashable, probe: Callable[[], object], seconds: float) -> bool:
        """Whether the probe came true in time."""
        if not probe() and seconds > 0:
            deadline = deadline_in(seconds)
            with self.listening(subject) as news:
                while not probe() and await notified(news, deadline):
                    pass
        return bool(probe())


def deadline_in(seconds: float) -> float:
    return asyncio.get_running_loop().time() + seconds


async def notified(news: asyncio.Event, deadline: float) -> bool:
    """Sleep until the bell rings, and say whether it did before the deadline."""
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            await news.wait()
    rang = news.is_set()
    news.clear()
    return rang and deadline_in(0) < deadline
