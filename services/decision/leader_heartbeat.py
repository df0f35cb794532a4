"""Tells the APIs that the leader is alive and how far it lags. It adds nothing to the journal."""

import asyncio
from bisect import bisect_left
from contextlib import suppress
from importlib.metadata import version

from tenure.projections.replica import Replica
from tenure.schemas.avro.codec import USAGE_EVENTS
from tenure.schemas.usage import LEADER_HEARTBEAT_SECONDS, STEP_BOUNDS_SECONDS, Pulse
from tenure.services.decision.inbox import Inbox
from tenure.streams.log import Log, LogUnavailable
from tenure.streams.topics import Topic


class LeaderHeartbeatSender:
    def __init__(self, log: Log, replica: Replica, inbox: Inbox) -> None:
        self._log = log
        self._replica = replica
        self._inbox = inbox
        self._steps = [0] * (len(STEP_BOUNDS_SECONDS) + 1)  # a histogram of their durations
        self._step_seconds = 0.0

    def count_step(self, seconds: float) -> None:
        self._steps[bisect_left(STEP_BOUNDS_SECONDS, seconds)] += 1
        self._step_seconds += seconds

    async def run(self) -> None:
        own_version = version("tenure")
        while True:
            await asyncio.sleep(LEADER_HEARTBEAT_SECONDS)
            step, waited = self._replica.head.step, self._inbox.waited()
            heartbeat = Pulse(step, waited, tuple(self._steps), self._step_seconds, own_version)
            with suppress(LogUnavailable):  # The APIs will report the missing heartbeats.
                await self._log.append(Topic.USAGE, [USAGE_EVENTS.encode(heartbeat)])
