"""Measures how far each service is behind, as this API sees it, even on an idle cluster.

The leader's heartbeat goes through `tenure.usage` to the APIs and to the processor, which stores
its offset in SQL. So each shows that it is alive while the journal stands still.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, suppress
from importlib.metadata import version

from tenure.projections.sql.database import Database
from tenure.projections.sql.position import read_position
from tenure.projections.sql.store.usage import RollUps
from tenure.schemas.avro.codec import Undecodable
from tenure.schemas.errors import Unavailable
from tenure.schemas.events import Heartbeat
from tenure.schemas.http.monitoring import Service, ServiceHealth
from tenure.schemas.system.retry import retry
from tenure.schemas.units import seconds
from tenure.schemas.usage import LEADER_HEARTBEAT_SECONDS, Pulse
from tenure.services.api.replica.follower import Follower, with_timeout
from tenure.streams.events import decode_usage
from tenure.streams.log import Record
from tenure.streams.topics import Topic

LIMIT_SECONDS = 15.0  # Kafka takes about 6 to replace a leader that was killed.
LINGER_SECONDS = 0.5  # Waiting between reads batches the heartbeats of a thousand agents.
FULL_BATCH = 100
MARKS_KEPT = 10_000

_LAG_MESSAGES = {
    Service.API: "this API is {} behind the journal. See its log, and that Kafka is healthy.",
    Service.DECISION: "the decision service is {} behind, or down. See that one runs and leads, "
    "and that the log (Kafka, or the embedded log's disk) takes writes.",
    Service.PROCESSOR: "the processor is {} behind, or down. See that one runs, on this database, "
    "and what its log says.",
    Service.DATABASE: "the database has not answered for {}. See that it runs, and has disk space.",
}

logger = logging.getLogger(__name__)


class _Backlog:
    """The positions that a consumer has yet to reach, each with the time when it was first seen."""

    def __init__(self) -> None:
        self._marks: deque[tuple[int, float]] = deque()

    def mark(self, position: int) -> None:
        if len(self._marks) < MARKS_KEPT:
            self._marks.append((position, time.monotonic()))

    def reach(self, position: int) -> None:
        while self._marks and self._marks[0][0] <= position:
            self._marks.popleft()

    def lag(self) -> float:
        return time.monotonic() - self._marks[0][1] if self._marks else 0.0


class LagMonitor:
    def __init__(self, follower: Follower, database: Database) -> None:
        self.leader_heartbeat: Pulse | None = None
        self.processor_fault: Callable[[], str] = str
        self.on_host_heard: Callable[[str], object] = str
        self._follower = follower
        self._database = database
        self._version = version("tenure")
        self._leader_heard = self._database_heard = time.monotonic()
        self._own_steps, self._sql_steps, self._sql_heartbeats = _Backlog(), _Backlog(), _Backlog()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(retry(self._follow_usage, logger=logger))
            tasks.create_task(self._watch_sql())

    def health(self) -> ServiceHealth:
        lags = self.lags()
        return ServiceHealth(
            step=self._follower.step,
            time=time.time(),
            version=self._version,
            leader_version=self.leader_heartbeat.version if self.leader_heartbeat else None,
            lag={service: round(lag, 1) for service, lag in lags.items()},
            faults=self._faults(lags),
        )

    def lags(self) -> dict[Service, float]:
        self._own_steps.reach(self._follower.step)
        waited = seconds(self.leader_heartbeat.waited) if self.leader_heartbeat else 0.0
        return {
            Service.API: self._own_steps.lag(),
            Service.DECISION: waited + _overdue(self._leader_heard),
            Service.PROCESSOR: max(self._sql_steps.lag(), self._sql_heartbeats.lag()),
            Service.DATABASE: _overdue(self._database_heard),
        }

    def _faults(self, lags: dict[Service, float]) -> dict[Service, str]:
        """A message for each unhealthy service. It gives the cause if this process knows it."""
        faults = {
            service: _LAG_MESSAGES[service].format(f"{lag:,.0f} s")
            for service, lag in lags.items()
            if lag > LIMIT_SECONDS
        }
        if Service.PROCESSOR in faults and (cause := self.processor_fault()):
            faults[Service.PROCESSOR] = cause
        if fault := self._database.last_fault:
            is_lagging = not faults.keys().isdisjoint((Service.PROCESSOR, Service.DATABASE))
            if fault.is_lasting or (is_lagging and time.monotonic() - fault.time < LIMIT_SECONDS):
                faults[Service.DATABASE] = f"cannot use the database: {fault.text}"
        return faults

    async def _follow_usage(self) -> None:
        log = self._follower.log
        async with aclosing(log.follow({Topic.USAGE: await log.end(Topic.USAGE)})) as batches:
            async for records in batches:
                for record in records:
                    self._on_usage_record(record)
                await asyncio.sleep(LINGER_SECONDS if len(records) < FULL_BATCH else 0)

    def _on_usage_record(self, record: Record) -> None:
        with suppress(Undecodable):  # The leader reads this topic too, and logs the reason.
            if isinstance(heartbeat := decode_usage(record), Pulse):
                self.leader_heartbeat, self._leader_heard = heartbeat, time.monotonic()
                self._own_steps.mark(heartbeat.step)
                self._own_steps.reach(self._follower.step)
                self._sql_heartbeats.mark(record.offset + 1)
            elif isinstance(heartbeat, Heartbeat):
                self.on_host_heard(heartbeat.host)

    async def _watch_sql(self) -> None:
        roll_ups = RollUps(self._database)
        while True:
            await asyncio.sleep(LEADER_HEARTBEAT_SECONDS)
            self._sql_steps.mark(self._follower.step)
            with suppress(Unavailable):
                async with with_timeout("the database"):
                    self._sql_steps.reach((await read_position(self._database)).step)
                    self._sql_heartbeats.reach(await roll_ups.next_offset(self._follower.log.id))
                self._database_heard = time.monotonic()


def _overdue(heard: float) -> float:
    return max(0.0, time.monotonic() - heard - LEADER_HEARTBEAT_SECONDS)
