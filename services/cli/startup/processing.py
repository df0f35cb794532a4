"""Chooses who keeps the SQL tables: Faust on Kafka, and a plain task on the embedded log."""

from pathlib import Path
from typing import TYPE_CHECKING

from tenure.projections.processor import Processor
from tenure.projections.sql.database import Database
from tenure.services.cli.backends import Backends, kafka_settings
from tenure.streams.log import Log

if TYPE_CHECKING:
    from tenure.projections.faust_processor import FaustProcessor


def processor_for(
    backends: Backends, log: Log, database: Database, snapshots: Path
) -> "Processor | FaustProcessor":
    if not backends.kafka:
        return Processor(log, database, snapshots)
    from tenure.projections.faust_processor import FaustProcessor  # slow to load

    return FaustProcessor(kafka_settings(backends), log, database, snapshots)
