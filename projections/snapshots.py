"""Snapshots: a replica's state in a file, so that a restart need not fold the whole journal.

They only save time, so a bad one is dropped and is never an error. A file has a line with a hash of
its layout, a line with the SHA-256 of the rest, and then JSON. Processes may share a folder.
"""

import asyncio
import hashlib
import logging
import time
from contextlib import aclosing, suppress
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import ClassVar
from weakref import WeakSet

import msgspec

from tenure.projections.fair_share.meter import BUCKETS
from tenure.projections.state.snapshot_state import SnapshotState
from tenure.schemas.assignment import Assignment
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.schemas.system.disk import PARTIAL_SUFFIX, atomic_write
from tenure.streams.journal import Head, journal_message
from tenure.streams.log import Log, Record
from tenure.streams.topics import Topic

SNAPSHOTS_KEPT = 2
# A processor that lags needs a snapshot from before its position in SQL. So the journal is cut into
# eras, and the last snapshot of each of the latest few is kept too.
ERAS_KEPT, STEPS_PER_ERA = 3, 10_000
LEAST_JOURNAL_BYTES = 256 * 1024  # between two snapshots
SNAPSHOT_BYTES_PER_JOURNAL_BYTE = 8  # The larger the state, the less often it is written.
STEP_DIGITS = 15  # in a file's name
ABANDONED_AFTER_SECONDS = 3600  # A partial file this old has lost its writer.

logger = logging.getLogger(__name__)


class Snapshot(Frozen, frozen=True):
    log_id: str
    head: Head
    offset: int
    inputs: dict[str, int]
    cluster: SnapshotState
    assignments: dict[str, Assignment]


class _Unusable(Exception):
    """Its message says why the snapshot is dropped."""


class Snapshots:
    """A folder of snapshots, and when the next is due. A process's replicas share that count."""

    _of_this_process: ClassVar[WeakSet["Snapshots"]] = WeakSet()

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last_bytes = 0
        self.journal_bytes = 0  # folded since the last snapshot
        self._of_this_process.add(self)

    @property
    def due(self) -> bool:
        in_proportion = self._last_bytes // SNAPSHOT_BYTES_PER_JOURNAL_BYTE
        return self.journal_bytes >= max(LEAST_JOURNAL_BYTES, in_proportion)

    async def write(self, snapshot: Snapshot) -> None:
        # JSON, because a meter outgrows 64 bits. Encode before any await can change the cluster.
        body = msgspec.json.encode(snapshot)
        for each in self._of_this_process:
            if each._folder == self._folder:
                each._last_bytes, each.journal_bytes = len(body), 0
        try:
            await asyncio.to_thread(self._store, snapshot.head.step, body)
        except OSError as error:
            logger.warning(
                "cannot write a snapshot in %s: %s. Nothing is lost, but a restart takes longer.",
                self._folder,
                error.strerror,
            )

    async def newest(self, log: Log, up_to: int | None = None) -> Snapshot | None:
        """The newest intact snapshot of this log's journal. Newer, unusable ones are deleted.

        Snapshots after the step `up_to` are skipped, and kept.
        """
        for path in self._newest_first():
            if up_to is not None and path > self._path_of(up_to):
                continue
            try:
                snapshot = await asyncio.to_thread(self._load, path)
                await _check_in_journal(snapshot, log)
            except FileNotFoundError:
                continue  # Another process has just pruned it.
            except (_Unusable, OSError) as fault:
                logger.warning("dropped the snapshot %s: %s", path, fault)
                with suppress(OSError):
                    path.unlink()
            else:
                return snapshot
        return None

    def _load(self, path: Path) -> Snapshot:
        with path.open("rb") as file:
            layout, checksum, body = file.readline(), file.readline(), file.read()
        if checksum != _digest_line(body):
            raise _Unusable("it is damaged")
        if layout != _layout_line():
            raise _Unusable("another version of Tenure wrote it")
        self._last_bytes = len(body)
        try:
            return msgspec.json.decode(body, type=Snapshot)
        except msgspec.DecodeError as error:
            raise _Unusable(f"it cannot be read: {error}") from error

    def _store(self, step: int, body: bytes) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with atomic_write(self._path_of(step)) as file:
            file.writelines((_layout_line(), _digest_line(body), body))
        for path in self._outdated():
            path.unlink(missing_ok=True)
        for path in self._folder.glob(f".*.snapshot.*{PARTIAL_SUFFIX}"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                    path.unlink()

    def _outdated(self) -> set[Path]:
        paths = self._newest_first()
        eras = groupby(paths, lambda path: int(path.stem) // STEPS_PER_ERA)
        last_of_each = (next(era) for _, era in islice(eras, ERAS_KEPT))
        return set(paths[SNAPSHOTS_KEPT:]).difference(last_of_each)

    def _path_of(self, step: int) -> Path:
        return self._folder / f"{step:0{STEP_DIGITS}}.snapshot"

    def _newest_first(self) -> list[Path]:
        try:
            return sorted(self._folder.glob(f"{'[0-9]' * STEP_DIGITS}.snapshot"), reverse=True)
        except OSError:
            return []


async def _check_in_journal(snapshot: Snapshot, log: Log) -> None:
    if snapshot.log_id != log.id:
        raise _Unusable("it belongs to another log")
    async with aclosing(log.read(Topic.JOURNAL, snapshot.offset)) as batches:
        records: list[Record] = await anext(batches, [])
    found = [(record.offset, journal_message(record.value).key) for record in records[:1]]
    if found != [(snapshot.offset, snapshot.head.hash.encode())]:
        raise _Unusable(f"the journal does not hold its step {snapshot.head.step}")


@cache
def _layout_line() -> bytes:
    """A hash that changes whenever any type in a snapshot does."""
    layout = Format.SNAPSHOT.version, BUCKETS, msgspec.json.schema(Snapshot)
    return _digest_line(msgspec.json.encode(layout))


def _digest_line(data: bytes) -> bytes:
    return f"{hashlib.sha256(data).hexdigest()}\n".encode()
