"""The decision service: it follows the journal warm, and leads when it is elected."""

import asyncio
import logging
from contextlib import aclosing
from pathlib import Path

from tenure.projections.replica import Replica
from tenure.schemas.errors import first_error
from tenure.schemas.times import wall_clock
from tenure.services.decision.autoscaler import HostProvider
from tenure.services.decision.clock import Clock
from tenure.services.decision.core_faults import FaultIsolator, StepFailed
from tenure.services.decision.leader import Leader
from tenure.streams.journal import BARRIER, refuse_lost_journal
from tenure.streams.log import LeadershipLost, Log, LogUnavailable, Writer
from tenure.streams.topics import Topic

logger = logging.getLogger(__name__)

PAUSE_SECONDS = 0.5  # before standing again


class DecisionService:
    def __init__(
        self,
        log: Log,
        snapshots: Path | None = None,
        wall: Clock = wall_clock,
        supplier: HostProvider | None = None,
    ) -> None:
        self.leading = asyncio.Event()
        self._log = log
        self._snapshots = snapshots
        self._wall = wall
        self._supplier = supplier
        self._last_trouble = ""

    async def run(self) -> None:
        while True:
            try:
                # A task of its own, so that its task groups never count as cancelling this one.
                await asyncio.create_task(self._stand())
            except ExceptionGroup as group:
                self._survive(first_error(group))
            except (LeadershipLost, LogUnavailable) as error:
                self._survive(error)
            finally:
                self.leading.clear()
            await asyncio.sleep(PAUSE_SECONDS)

    async def _stand(self) -> None:
        # The state is always folded afresh: a failed commit leaves decisions in it that never were.
        replica = await Replica.restore(self._log, self._snapshots)
        await replica.catch_up(self._log)
        async with asyncio.TaskGroup() as tasks:
            standby = tasks.create_task(self._keep_warm(replica))
            async with self._log.lead() as writer:
                standby.cancel()
                await asyncio.wait([standby])
                epoch = await self._fold_to_barrier(replica, writer)
                if not replica.head.step:
                    await refuse_lost_journal(self._log)
                first = replica.head.step + 1
                logger.info("leading from step %d", first, extra={"step": first})
                self._last_trouble = ""
                self.leading.set()
                await self._lead(writer, replica, epoch)

    async def _lead(self, writer: Writer, replica: Replica, epoch: int) -> None:
        """After a fault of the core's, it folds the state again and goes on in a new epoch."""
        faults = FaultIsolator()
        while True:
            leader = Leader(self._log, writer, replica, epoch, self._wall(), faults)
            try:
                await asyncio.create_task(leader.run(self._supplier))
            except* StepFailed as group:
                failure = first_error(group)
                logger.error("%s", failure, exc_info=failure.__cause__)
            replica = await Replica.restore(self._log, self._snapshots)
            epoch = await self._fold_to_barrier(replica, writer)

    async def _keep_warm(self, replica: Replica) -> None:
        async with aclosing(replica.follow(self._log)) as steps:
            async for _ in steps:
                await replica.keep_snapshot()

    async def _fold_to_barrier(self, replica: Replica, writer: Writer) -> int:
        """Whatever an earlier leader committed lies before the barrier. Its offset is the epoch."""
        (barrier,) = await writer.commit([BARRIER])
        async with aclosing(self._log.follow({Topic.JOURNAL: replica.offset + 1})) as batches:
            async for records in batches:
                for record in records:
                    if record.offset >= barrier:
                        return barrier
                    replica.fold(record)
        raise LogUnavailable("the journal ended before this leader's barrier")

    def _survive(self, error: Exception) -> None:
        if not isinstance(error, LeadershipLost | LogUnavailable):
            raise error
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError  # A task group that fails as it is cancelled drops that.
        if str(error) != self._last_trouble:
            logger.warning("not deciding: %s", error)
        self._last_trouble = str(error)
