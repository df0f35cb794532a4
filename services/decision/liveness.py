"""Listens to heartbeats, and tells the core, by an event, of a host that has fallen silent."""

import asyncio
import time
from contextlib import aclosing, suppress

from tenure.projections.folds.cluster import Cluster
from tenure.schemas.codec import USAGE_EVENTS, Undecodable
from tenure.schemas.events import Heartbeat, HostSilent
from tenure.schemas.units import SECOND, Millis, seconds
from tenure.services.decision.silence import Silence
from tenure.streams.events import send
from tenure.streams.log import Log, LogUnavailable
from tenure.streams.topics import Topic

CHECKS_PER_LIMIT = 10
LONGEST_CHECK_GAP = SECOND
PROBE = Heartbeat("")  # of no host: it only shows that heartbeats can be written


class Liveness:
    def __init__(self, log: Log, cluster: Cluster) -> None:
        self._log = log
        self._cluster = cluster
        self._silence = Silence()

    async def listen(self) -> None:
        start = {Topic.USAGE: await self._log.end(Topic.USAGE)}
        async with aclosing(self._log.follow(start)) as batches:
            async for records in batches:
                for record in records:
                    with suppress(Undecodable):
                        self._silence.hear(USAGE_EVENTS.decode(record.value).host, _now())

    async def watch(self) -> None:
        while True:
            limit, began = self._cluster.config.policy.host_lost_after, _now()
            await asyncio.sleep(seconds(min(limit // CHECKS_PER_LIMIT, LONGEST_CHECK_GAP)))
            try:
                await self._check(limit, began)
            except LogUnavailable:
                self._silence.forgive()

    async def _check(self, limit: Millis, began: Millis) -> None:
        hosts = self._cluster.hosts
        self._silence.track([name for name in hosts if hosts[name].lost is None], _now())
        if not self._silence.suspects(_now(), limit):
            return
        await self._log.append(Topic.USAGE, [USAGE_EVENTS.encode(PROBE)])
        if _now() - began > limit // 2:  # This process was frozen, or the log was.
            self._silence.forgive()
        elif lost := self._silence.lost(_now(), limit):
            await send(self._log, [HostSilent(host) for host in lost])
            for host in lost:
                self._silence.hear(host, _now())  # Once is enough.


def _now() -> Millis:
    return int(time.monotonic() * SECOND)
