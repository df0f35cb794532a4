"""When a host's silence is the host's fault. Pure: its caller brings the time."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import aclosing

from tenure.projections.state.cluster import Cluster
from tenure.schemas.avro.codec import USAGE_EVENTS, Undecodable
from tenure.schemas.events import API_HEARTBEAT, Heartbeat, HostSilent
from tenure.schemas.units import MINUTE, SECOND, Millis, seconds
from tenure.services.decision.clock import steady_clock
from tenure.streams.events import decode_usage, send
from tenure.streams.log import Log, LogUnavailable, Record
from tenure.streams.topics import Topic

MANY_HOSTS = 3  # This many silent at once, if they are also most hosts, point to the network.
LIMITS_FOR_MANY = 12  # Then they are lost only after this many times the usual limit.


class SilenceTracker:
    def __init__(self) -> None:
        self._heard: dict[str, Millis] = {}

    def hear(self, host: str, now: Millis) -> None:
        """Anyone may send a heartbeat. A stranger's must not count towards "most hosts"."""
        if host in self._heard:
            self._heard[host] = now

    def forgive(self) -> None:
        """Nobody could have been heard lately, so every host gets a whole limit again."""
        self._heard.clear()

    def track(self, hosts: Collection[str], now: Millis) -> None:
        """These hosts should be heard. The limit of one that is new or back starts now."""
        self._heard = {host: self._heard.get(host, now) for host in hosts}

    def suspects(self, now: Millis, limit: Millis) -> list[str]:
        return [host for host, heard in self._heard.items() if now - heard > limit // 2]

    def lost(self, now: Millis, limit: Millis) -> list[str]:
        suspects = self.suspects(now, limit)
        if len(suspects) >= MANY_HOSTS and 2 * len(suspects) > len(self._heard):
            limit *= LIMITS_FOR_MANY
        return [host for host in suspects if now - self._heard[host] > limit]


# MERGED: Listens to heartbeats, and tells the core, by an event, of a host that has fallen silent.

CHECKS_PER_LIMIT = 10
LONGEST_CHECK_GAP = SECOND
COMPLAINT_GAP = MINUTE  # between two words in the log about records that cannot be read
PROBE = Heartbeat("")  # of no host: it only shows that heartbeats can be written and read

logger = logging.getLogger(__name__)


class FailureDetector:
    def __init__(self, log: Log, cluster: Cluster) -> None:
        self._log = log
        self._cluster = cluster
        self._silence = SilenceTracker()
        self._api_heard = steady_clock()
        self._offset = -1  # of the last record that was read
        self._news = asyncio.Event()
        self._quiet_until = steady_clock()

    async def listen(self) -> None:
        start = {Topic.USAGE: await self._log.end(Topic.USAGE)}
        async with aclosing(self._log.follow(start)) as batches:
            async for records in batches:
                for record in records:
                    self._hear(record)
                self._offset = records[-1].offset
                self._news.set()

    async def watch(self) -> None:
        while True:
            limit, began = self._cluster.config.policy.host_lost_after, steady_clock()
            await asyncio.sleep(seconds(min(limit // CHECKS_PER_LIMIT, LONGEST_CHECK_GAP)))
            try:
                await self._check(limit, began)
            except (LogUnavailable, TimeoutError):
                self._silence.forgive()

    def _hear(self, record: Record) -> None:
        try:
            # A sample is no sign of life: it may have waited long to be sent.
            if (event := decode_usage(record)) == API_HEARTBEAT:
                self._api_heard = steady_clock()
            elif isinstance(event, Heartbeat):
                self._silence.hear(event.host, steady_clock())
        except Undecodable as fault:
            if steady_clock() >= self._quiet_until:
                logger.warning("%s offset %d is dropped: %s", record.topic, record.offset, fault)
                self._quiet_until = steady_clock() + COMPLAINT_GAP

    async def _check(self, limit: Millis, began: Millis) -> None:
        hosts = self._cluster.hosts
        self._silence.track([name for name in hosts if hosts[name].lost is None], steady_clock())
        if not self._silence.suspects(steady_clock(), limit):
            return
        async with asyncio.timeout(seconds(limit // 2)):
            await self._hear_all_so_far()
        # This process or the log was frozen, or no API has been there to take heartbeats.
        if steady_clock() - min(began, self._api_heard) > limit // 2:
            self._silence.forgive()
        elif lost := self._silence.lost(steady_clock(), limit):
            await send(self._log, [HostSilent(host) for host in lost])
            for host in lost:
                self._silence.hear(host, steady_clock())  # Once is enough.

    async def _hear_all_so_far(self) -> None:
        """A reader that lags, or has lost its broker, would take a host that speaks for silent."""
        (probe,) = await self._log.append(Topic.USAGE, [USAGE_EVENTS.encode(PROBE)])
        while self._offset < probe:
            self._news.clear()
            await self._news.wait()
