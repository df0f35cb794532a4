"""How a service outlasts a log or a database that is down."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenure.schemas.errors import Unavailable

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.05
LONGEST_PAUSE_SECONDS = 2.0

logger = logging.getLogger(__name__)


async def retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until nothing is unavailable, and log each fault once."""
    pause, logged = FIRST_PAUSE_SECONDS, ""
    while True:
        try:
            return await attempt()
        except Unavailable as fault:
            if str(fault) != logged:
                logger.warning("%s (Retrying until it works.)", logged := str(fault))
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
