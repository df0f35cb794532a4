"""Runs what keeps the SQL tables: Faust on Kafka, and a plain task on the embedded log."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tenure.projections.processors.journal import Processor
from tenure.projections.sql.database import Database
from tenure.schemas.errors import TenureError, first_error
from tenure.services.audit.chain import with_remedy
from tenure.services.runtime.storage import Backends, kafka_settings
from tenure.streams.journal import BrokenJournal
from tenure.streams.log import Log

if TYPE_CHECKING:
    from tenure.projections.processors.faust_app import FaustProcessor

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60.0  # Each start folds the journal from a snapshot.
RECOVERED_SECONDS = 60.0

logger = logging.getLogger(__name__)


def processor_for(
    backends: Backends, log: Log, database: Database, snapshots: Path
) -> "Processor | FaustProcessor":
    if not backends.kafka:
        return Processor(log, database, snapshots)
    from tenure.projections.processors.faust_app import FaustProcessor  # slow to load

    return FaustProcessor(kafka_settings(backends), log, database, snapshots)


class RestartingProcessor:
    """For one that shares a process with the other services, which its failure must not end."""

    def __init__(self, backends: Backends, log: Log, database: Database, snapshots: Path) -> None:
        self.fault = ""  # why it last failed, and what to do; anyone may read it
        self._new = partial(processor_for, backends, log, database, snapshots)

    async def run(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            recovery = asyncio.get_running_loop().call_later(RECOVERED_SECONDS, self._recover)
            try:
                # A task of its own, so that its task groups never count as cancelling this one.
                await asyncio.create_task(self._new().run())
            except Exception as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS) if self.fault else FIRST_PAUSE_SECONDS
                self._note(first_error(error))
            finally:
                recovery.cancel()
            await asyncio.sleep(pause)

    def _note(self, error: Exception) -> None:
        if (fault := _described(error)) != self.fault:
            details = None if isinstance(error, TenureError) else error
            logger.error("%s Decisions go on, and it is started again.", fault, exc_info=details)
        self.fault = fault

    def _recover(self) -> None:
        self.fault = ""


def _described(error: Exception) -> str:
    if isinstance(error, BrokenJournal):
        return f"the processor has stopped: {with_remedy(error)}"
    if isinstance(error, TenureError):
        return f"the processor has stopped: {error}"
    return (  # The error's own text may quote a job's command.
        f"the processor has failed with {type(error).__name__}, and its log has the details. "
        "Run `tenure rebuild`. If that fails too, it is a bug in Tenure: report it, and upgrade."
    )
