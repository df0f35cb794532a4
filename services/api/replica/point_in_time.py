"""Rebuilds the cluster as it was at a past moment, for the dashboard.

The journal is folded in time slices, so that other requests are served in between.
"""

import asyncio
import time
from contextlib import aclosing

from tenure.schemas.errors import Unavailable
from tenure.schemas.units import Millis
from tenure.services.audit.chain import Chain, chain_of
from tenure.services.audit.past import Past, cluster_at
from tenure.streams.log import Log
from tenure.streams.topics import Topic

SLICE_SECONDS = 0.005
PAUSE_SECONDS = 0.002  # Another request needs several turns of the event loop, not just one.


class PointInTime:
    """Folds for one moment at a time, and caches the result for the other pages that show it."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._last: Past | None = None
        self._folding = asyncio.Lock()
        self._wanted: Millis = 0

    async def at(self, moment: Millis) -> Past:
        if self._last is not None and self._last.time == moment:
            return self._last
        if self._folding.locked() and self._wanted != moment:
            raise Unavailable("the journal is being read for another moment. Try again shortly.")
        self._wanted = moment
        async with self._folding:
            if self._last is None or self._last.time != moment:
                chain = _in_slices(chain_of(self._log.read(Topic.JOURNAL)))
                self._last = await cluster_at(chain, moment)
            return self._last


async def _in_slices(chain: Chain) -> Chain:
    pause_at = time.monotonic() + SLICE_SECONDS
    async with aclosing(chain):
        async for link in chain:
            yield link
            if time.monotonic() >= pause_at:
                await asyncio.sleep(PAUSE_SECONDS)
                pause_at = time.monotonic() + SLICE_SECONDS
