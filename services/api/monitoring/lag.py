"""Measures how far each service lags, as this API sees it, on a busy or an idle cluster.

The leader's pulse passes through `tenure.usage` to the APIs and to the processor, which notes its
offset in SQL. So each shows that it is alive while the journal stands still.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing, suppress
from importlib.metadata import version

from tenure.projections.retrying import retrying
from tenure.projections.sql.database import Database
from tenure.projections.sql.position import read_position
from tenure.projections.sql.store.usage import RollUps
from tenure.schemas.avro.codec import Undecodable
from tenure.schemas.errors import Unavailable
from tenure.schemas.http.monitoring import Service, ServiceHealth
from tenure.schemas.units import seconds
from tenure.schemas.usage import PULSE_SECONDS, Pulse
from tenure.services.api.replica.follower import Follower, with_timeout
from tenure.streams.events import decode_usage
from tenure.streams.log import Record
from tenure.streams.topics import Topic

LIMIT_SECONDS = 15.0  # Kafka takes about 6 to replace a leader that was killed.
LINGER_SECONDS = 0.5  # Heartbeats gather, so that a thousand agents cost few reads.
FULL_BATCH = 100
MARKS_KEPT = 10_000

_FAULTS = {
    Service.API: "this API is {} behind the journal. See its log, and that Kafka is well.",
    Service.DECISION: "the decision service is {} behind, or gone. See that one runs and leads, "
    "and that the log (Kafka, or the embedded log's disk) takes writes.",
    Service.PROCESSOR: "the processor is {} behind, or gone. See that one runs, on this database, "
    "and what its log says.",
    Service.DATABASE: "the database has not answered for {}. See that it runs, and has room.",
}


class Trail:
    """The marks that a follower has yet to reach, each with the time at which it was set."""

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
        self.pulse: Pulse | None = None
        self.processor_fault: Callable[[], str] = str
        self._follower = follower
        self._database = database
        self._version = version("tenure")
        self._pulse_heard = self._database_heard = time.monotonic()
        self._own_steps, self._sql_steps, self._sql_pulses = Trail(), Trail(), Trail()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(retrying(self._listen))
            tasks.create_task(self._watch_sql())

    def vitals(self) -> ServiceHealth:
        lags = self.lags()
        return ServiceHealth(
            step=self._follower.step,
            time=time.time(),
            version=self._version,
            leader_version=self.pulse.version if self.pulse else None,
            lag={service: round(lag, 1) for service, lag in lags.items()},
            faults=self._faults(lags),
        )

    def lags(self) -> dict[Service, float]:
        self._own_steps.reach(self._follower.step)
        waited = seconds(self.pulse.waited) if self.pulse else 0.0
        return {
            Service.API: self._own_steps.lag(),
            Service.DECISION: waited + _overdue(self._pulse_heard),
            Service.PROCESSOR: max(self._sql_steps.lag(), self._sql_pulses.lag()),
            Service.DATABASE: _overdue(self._database_heard),
        }

    def _faults(self, lags: dict[Service, float]) -> dict[Service, str]:
        """With the cause in place of the lag, wherever this process knows it."""
        faults = {
            service: _FAULTS[service].format(f"{lag:,.0f} s")
            for service, lag in lags.items()
            if lag > LIMIT_SECONDS
        }
        if Service.PROCESSOR in faults and (cause := self.processor_fault()):
            faults[Service.PROCESSOR] = cause
        if trouble := self._database.last_fault:
            is_felt = not faults.keys().isdisjoint((Service.PROCESSOR, Service.DATABASE))
            if trouble.is_lasting or (is_felt and time.monotonic() - trouble.time < LIMIT_SECONDS):
                faults[Service.DATABASE] = f"cannot use the database: {trouble.text}"
        return faults

    async def _listen(self) -> None:
        log = self._follower.log
        async with aclosing(log.follow({Topic.USAGE: await log.end(Topic.USAGE)})) as batches:
            async for records in batches:
                for record in records:
                    self._hear(record)
                await asyncio.sleep(LINGER_SECONDS if len(records) < FULL_BATCH else 0)

    def _hear(self, record: Record) -> None:
        with suppress(Undecodable):  # The leader reads this topic too, and logs the reason.
            if isinstance(pulse := decode_usage(record), Pulse):
                self.pulse, self._pulse_heard = pulse, time.monotonic()
                self._own_steps.mark(pulse.step)
                self._own_steps.reach(self._follower.step)
                self._sql_pulses.mark(record.offset + 1)

    async def _watch_sql(self) -> None:
        roll_ups = RollUps(self._database)
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            self._sql_steps.mark(self._follower.step)
            with suppress(Unavailable):
                async with with_timeout("the database"):
                    self._sql_steps.reach((await read_position(self._database)).step)
                    self._sql_pulses.reach(await roll_ups.next_offset(self._follower.log.id))
                self._database_heard = time.monotonic()


def _overdue(heard: float) -> float:
    return max(0.0, time.monotonic() - heard - PULSE_SECONDS)
