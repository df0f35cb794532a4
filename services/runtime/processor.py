"""Runs the processor that keeps the SQL tables: Faust on Kafka, else a plain task."""

import asyncio
import logging
from functools import partial
from typing import TYPE_CHECKING

from tenure.projections.processors.journal import Processor
from tenure.projections.sql.database import Database
from tenure.schemas.errors import TenureError, first_error
from tenure.schemas.system.retry import backoff
from tenure.services.audit.chain import with_remedy
from tenure.services.runtime.storage import Storage
from tenure.streams.journal import BrokenJournal
from tenure.streams.log import Log

if TYPE_CHECKING:
    from tenure.projections.processors.faust_app import FaustProcessor

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60.0  # Each start is costly: it replays the journal from a snapshot.
RECOVERED_SECONDS = 60.0  # A processor that has run this long counts as healthy again.

logger = logging.getLogger(__name__)


def new_processor(storage: Storage, log: Log, database: Database) -> "Processor | FaustProcessor":
    if not storage.backends.kafka:
        return Processor(log, database, storage.home.snapshots)
    from tenure.projections.processors.faust_app import FaustProcessor  # It is slow to load.

    return FaustProcessor(storage.kafka_settings(), log, database, storage.home.snapshots)


class RestartingProcessor:
    """Restarts a failed processor, so that the other services in its process keep running."""

    def __init__(self, storage: Storage, log: Log, database: Database) -> None:
        self.fault = ""  # Why it last failed, and what to do. /healthz shows this to anyone.
        self._new = partial(new_processor, storage, log, database)

    async def run(self) -> None:
        new_pauses = partial(backoff, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, jitter=0)
        pauses = new_pauses()
        while True:
            recovery = asyncio.get_running_loop().call_later(RECOVERED_SECONDS, self._clear_fault)
            try:
                # A failing task group cancels the task that it is in. With a separate task, that
                # cannot be mistaken below for a request to stop this one.
                await asyncio.create_task(self._new().run())
            except Exception as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from error
                pauses = pauses if self.fault else new_pauses()
                self._record_fault(first_error(error))
            finally:
                recovery.cancel()
            await asyncio.sleep(next(pauses))

    def _record_fault(self, error: Exception) -> None:
        if (fault := _describe(error)) != self.fault:
            details = None if isinstance(error, TenureError) else error
            logger.error("%s Scheduling goes on while it restarts.", fault, exc_info=details)
        self.fault = fault

    def _clear_fault(self) -> None:
        self.fault = ""


def _describe(error: Exception) -> str:
    if isinstance(error, BrokenJournal):
        return f"the processor has stopped: {with_remedy(error)}"
    if isinstance(error, TenureError):
        return f"the processor has stopped: {error}"
    return (  # The error's message is left out, as it may quote a job's command.
        f"the processor has failed with {type(error).__name__}, and its log has the details. "
        "Run `tenure rebuild`. If that fails too, it is a bug in Tenure: report it, and upgrade."
    )
