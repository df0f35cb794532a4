"""Sends a host's samples in order. Each keeps its number, so one that is repeated counts once."""

import asyncio
import logging
import uuid
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import count

from tenure.schemas.usage import MAX_RUNS_PER_SAMPLE, RunUsage, UsageSampled
from tenure.services.agent.link import Link, Rejected
from tenure.services.agent.patience import patiently

SAMPLES_KEPT = 240  # through an outage: an hour's, at the default interval

logger = logging.getLogger(__name__)


class Sender:
    def __init__(self, host: str, link: Link) -> None:
        self._host = host
        self._link = link
        self._series = uuid.uuid4().hex
        self._numbers = count(1)
        self._waiting: deque[UsageSampled] = deque(maxlen=SAMPLES_KEPT)
        self._news = asyncio.Event()

    def add(self, runs: Sequence[RunUsage]) -> None:
        for at in range(0, len(runs), MAX_RUNS_PER_SAMPLE):
            some = tuple(runs[at : at + MAX_RUNS_PER_SAMPLE])
            self._waiting.append(UsageSampled(self._host, self._series, next(self._numbers), some))
            self._news.set()

    def clear(self) -> None:
        self._waiting.clear()

    async def run(self) -> None:
        logged = ""
        while await self._news.wait():
            self._news.clear()
            while self._waiting:
                try:
                    await patiently(partial(self._link.sample, self._waiting.popleft()))
                except Rejected as fault:
                    if str(fault) != logged:
                        logger.warning("a sample of usage is dropped: %s", logged := str(fault))
