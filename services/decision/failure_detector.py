"""Listens to hosts' heartbeats, and reports a host that has fallen silent to the core.

A lost host's jobs start again elsewhere, so a false alarm is costly. Silence counts against a host
only while its heartbeats could have arrived: this process, the log and an API must all be working.
`limit` here is the policy's `host_lost_after`.
"""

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

CHECKS_PER_LIMIT = 10
LONGEST_CHECK_GAP = SECOND
WARNING_GAP = MINUTE  # between warnings about records that cannot be read
PROBE = Heartbeat("")  # It names no host, and only shows that heartbeats can be written and read.

# If this many hosts are silent, and they are most of the cluster, the network is the likely cause.
MANY_HOSTS = 3
LIMITS_FOR_MANY = 12  # They are then lost only after this many times the usual limit.

logger = logging.getLogger(__name__)


class SilenceTracker:
    """When each host was last heard. It does no I/O, and is given the time."""

    def __init__(self) -> None:
        self._heard: dict[str, Millis] = {}

    def hear(self, host: str, now: Millis) -> None:
        """A host that is not tracked is ignored, or it would count towards the cluster's size."""
        if host in self._heard:
            self._heard[host] = now

    def reset(self) -> None:
        """Start every host's limit again, after a time in which none could have been heard."""
        self._heard.clear()

    def track(self, hosts: Collection[str], now: Millis) -> None:
        """Expect heartbeats from these hosts. For one that is new or back, the limit starts now."""
        self._heard = {host: self._heard.get(host, now) for host in hosts}

    def suspects(self, now: Millis, limit: Millis) -> list[str]:
        return [host for host, heard in self._heard.items() if now - heard > limit // 2]

    def lost(self, now: Millis, limit: Millis) -> list[str]:
        suspects = self.suspects(now, limit)
        if len(suspects) >= MANY_HOSTS and 2 * len(suspects) > len(self._heard):
            limit *= LIMITS_FOR_MANY
        return [host for host in suspects if now - self._heard[host] > limit]


class FailureDetector:
    def __init__(self, log: Log, cluster: Cluster) -> None:
        self._log = log
        self._cluster = cluster
        self._silence = SilenceTracker()
        self._api_heard = steady_clock()
        self._offset = -1  # of the last record that was read
        self._has_read = asyncio.Event()
        self._quiet_until = steady_clock()

    async def listen(self) -> None:
        start = {Topic.USAGE: await self._log.end(Topic.USAGE)}
        async with aclosing(self._log.follow(start)) as batches:
            async for records in batches:
                for record in records:
                    self._hear(record)
                self._offset = records[-1].offset
                self._has_read.set()

    async def watch(self) -> None:
        while True:
            limit, began = self._cluster.config.policy.host_lost_after, steady_clock()
            await asyncio.sleep(seconds(min(limit // CHECKS_PER_LIMIT, LONGEST_CHECK_GAP)))
            try:
                await self._check(limit, began)
            except (LogUnavailable, TimeoutError):
                self._silence.reset()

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
                self._quiet_until = steady_clock() + WARNING_GAP

    async def _check(self, limit: Millis, began: Millis) -> None:
        hosts = self._cluster.hosts
        self._silence.track([name for name in hosts if hosts[name].lost is None], steady_clock())
        if not self._silence.suspects(steady_clock(), limit):
            return
        async with asyncio.timeout(seconds(limit // 2)):
            await self._catch_up()
        # This process or the log was frozen, or no API has been there to take heartbeats.
        if steady_clock() - min(began, self._api_heard) > limit // 2:
            self._silence.reset()
        elif lost := self._silence.lost(steady_clock(), limit):
            await send(self._log, [HostSilent(host) for host in lost])
            for host in lost:
                self._silence.hear(host, steady_clock())  # This keeps it from being reported twice.

    async def _catch_up(self) -> None:
        """Write a probe and read up to it. A reader that lags would think a live host silent."""
        (probe,) = await self._log.append(Topic.USAGE, [USAGE_EVENTS.encode(PROBE)])
        while self._offset < probe:
            self._has_read.clear()
            await self._has_read.wait()
