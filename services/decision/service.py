"""The decision service's outer loop: stand by, win the election, catch up, and lead.

A standby keeps folding the journal, so that it can take over quickly. Whenever leadership or the
log is lost, the service drops its state and starts over as a standby.
"""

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

PAUSE_SECONDS = 0.5  # before it starts over

logger = logging.getLogger(__name__)


class DecisionService:
    def __init__(
        self,
        log: Log,
        snapshots: Path | None = None,
        wall: Clock = wall_clock,
        provider: HostProvider | None = None,
    ) -> None:
        self.leading = asyncio.Event()
        self._log = log
        self._snapshots = snapshots
        self._wall = wall
        self._provider = provider
        self._last_warning = ""

    async def run(self) -> None:
        while True:
            try:
                # A failing task group cancels its parent task, which must not be this one.
                await asyncio.create_task(self._stand_by_then_lead())
            except ExceptionGroup as group:
                self._warn_or_raise(first_error(group))
            except (LeadershipLost, LogUnavailable) as error:
                self._warn_or_raise(error)
            finally:
                self.leading.clear()
            await asyncio.sleep(PAUSE_SECONDS)

    async def _stand_by_then_lead(self) -> None:
        # The state is always folded afresh: after a failed commit it holds uncommitted decisions.
        replica = await Replica.restore(self._log, self._snapshots)
        await replica.catch_up(self._log)
        async with asyncio.TaskGroup() as tasks:
            standby = tasks.create_task(self._follow(replica))
            async with self._log.lead() as writer:
                standby.cancel()
                await asyncio.wait([standby])
                epoch = await self._fold_to_barrier(replica, writer)
                if not replica.head.step:
                    await refuse_lost_journal(self._log)
                first = replica.head.step + 1
                logger.info("leading from step %d", first, extra={"step": first})
                self._last_warning = ""
                self.leading.set()
                await self._lead(writer, replica, epoch)

    async def _lead(self, writer: Writer, replica: Replica, epoch: int) -> None:
        """If the core raises, fold the state again and go on in a new epoch."""
        faults = FaultIsolator()
        while True:
            leader = Leader(self._log, writer, replica, epoch, self._wall(), faults)
            try:
                await asyncio.create_task(leader.run(self._provider))
            except* StepFailed as group:
                failure = first_error(group)
                logger.error("%s", failure, exc_info=failure.__cause__)
            replica = await Replica.restore(self._log, self._snapshots)
            epoch = await self._fold_to_barrier(replica, writer)

    async def _follow(self, replica: Replica) -> None:
        async with aclosing(replica.follow(self._log)) as steps:
            async for _ in steps:
                await replica.keep_snapshot()

    async def _fold_to_barrier(self, replica: Replica, writer: Writer) -> int:
        """Commit a barrier, and fold up to it: all that earlier leaders committed lies before it.

        Returns the barrier's offset, which is this leader's epoch.
        """
        (barrier,) = await writer.commit([BARRIER])
        async with aclosing(self._log.follow({Topic.JOURNAL: replica.offset + 1})) as batches:
            async for records in batches:
                for record in records:
                    if record.offset >= barrier:
                        return barrier
                    replica.fold(record)
        raise LogUnavailable("the journal ended before this leader's barrier")

    def _warn_or_raise(self, error: Exception) -> None:
        if not isinstance(error, LeadershipLost | LogUnavailable):
            raise error
        if (task := asyncio.current_task()) and task.cancelling():
            # A task group that fails while it is being cancelled swallows the cancellation.
            raise asyncio.CancelledError
        if str(error) != self._last_warning:
            logger.warning("not deciding: %s", error)
        self._last_warning = str(error)
