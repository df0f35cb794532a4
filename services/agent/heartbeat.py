"""Says that a host is alive. It waits on nothing else, not even on the heartbeat before."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tenure.schemas.errors import TenureError
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.agent.link import Link
from tenure.services.agent.patience import wait_for
from tenure.services.agent.supervision.kernel import boot_seconds

FIRST_PACE: Millis = SECOND  # until an assignment gives the cluster's
FASTEST_PACE: Millis = 20
GIVE_UP_AFTER_BEATS = 5


class Heart:
    def __init__(self, host: str, link: Link, taken: Callable[[float], Awaitable[None]]) -> None:
        """`taken` is given the boot time at which each heartbeat that got through was sent."""
        self._host = host
        self._link = link
        self._taken = taken
        self._pace = FIRST_PACE
        self._hurried = asyncio.Event()

    def set_pace(self, every: Millis) -> None:
        if FASTEST_PACE < self._pace > every:
            self.hurry()
        self._pace = max(every, FASTEST_PACE)

    def hurry(self) -> None:
        self._hurried.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as beats:
            while True:
                self._hurried.clear()
                beats.create_task(self._beat())
                await wait_for(self._hurried, seconds(self._pace))

    async def _beat(self) -> None:
        with suppress(TenureError, TimeoutError):  # The link tells of its own faults.
            async with asyncio.timeout(GIVE_UP_AFTER_BEATS * seconds(self._pace)):
                sent = boot_seconds()
                await self._link.heartbeat(self._host)
                await self._taken(sent)
