"""An archive: the journal, and perhaps the store, in one Avro container file.

It holds each step's stored bytes, then the store's records, then an `End`. Avro alone would not
notice a file that was cut between two blocks, or a changed byte.
"""

import asyncio
import hashlib
import io
import json
import zlib
from collections.abc import AsyncIterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast, get_args

import fastavro
from fastavro.schema import to_parsing_canonical_form
from fastavro.write import Writer

from tenure.schemas.avro.codec import MARKER, STEPS, header_of
from tenure.schemas.avro.datum import to_datum
from tenure.schemas.avro.schema import full_name, schema_of
from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Tagged
from tenure.schemas.system.disk import atomic_write
from tenure.services.audit.chain import Batches, Chain
from tenure.streams.log import Record
from tenure.streams.topics import Topic

BATCH_STEPS = 500
BATCH_BYTES = 1024 * 1024  # The step that crosses it is still in the batch.
MAX_HEADER_BYTES = 16 * 1024 * 1024
MAX_BLOCK_BYTES = 272 * 1024 * 1024  # The largest that 0.1.0 wrote has 32 shells' sessions of 8 MB.
MAX_DEFLATE_RATIO = 1032
PIECE_BYTES = 16 * 1024  # so a piece unpacks to 17 MB at most

_VERSION_KEY = "tenure.archive"
_STORE_KEY = "tenure.store"  # the version of the database that the store's rows are from
_SCHEMAS_KEY = "tenure.step.schemas"


class StoredStep(Tagged, frozen=True):
    """A step's bytes as the journal holds them, in single-object encoding, and their SHA-256."""

    hash: str
    stored: bytes


class StoreRecord(Tagged, frozen=True):
    """Some rows of the store, as MessagePack. They hold secrets."""

    rows: bytes


class End(Tagged, frozen=True):
    """The last record. `store` is the SHA-256 of the store's records, or null if it has none."""

    steps: int
    origin: str
    head: str
    store: str | None


Entry = StoredStep | StoreRecord | End
_KINDS = {full_name(kind): kind for kind in get_args(Entry)}


async def write_archive(path: Path, chain: Chain, store: AsyncIterable[bytes] | None) -> End:
    """It replaces a file only if that is an archive, and only once the new one is whole."""
    try:
        _check_replaceable(path)
        with atomic_write(path) as file:
            metadata = _metadata(with_store=store is not None)
            writer = Writer(file, schema_of(Entry), codec="deflate", metadata=metadata)
            async with aclosing(chain):
                async for _, stored, head in chain:
                    writer.write(to_datum(StoredStep(head.hash, stored), is_branch=True))
            digest = None if store is None else await _write_store(writer, store)
            end = End(head.step, head.origin, head.hash, digest)
            writer.write(to_datum(end, is_branch=True))
            writer.flush()
    except OSError as error:
        raise Unavailable(
            f"cannot write {path}: {error.strerror}. "
            "See that its folder exists, can be written and has free space."
        ) from error
    return end


async def _write_store(writer: Writer, store: AsyncIterable[bytes]) -> str:
    digest = hashlib.sha256()
    async for rows in store:
        digest.update(rows)
        writer.write(to_datum(StoreRecord(rows), is_branch=True))
    return digest.hexdigest()


def _metadata(with_store: bool) -> dict[str, str]:
    """It holds each schema of a step, by fingerprint, so that a reader needs only the file."""
    schemas = [*STEPS.history(), STEPS.schema]
    by_fingerprint = {header_of(schema).removeprefix(MARKER).hex(): schema for schema in schemas}
    metadata = {_VERSION_KEY: str(Format.ARCHIVE.version), _SCHEMAS_KEY: json.dumps(by_fingerprint)}
    return metadata | ({_STORE_KEY: str(Format.DATABASE.version)} if with_store else {})


def _check_replaceable(path: Path) -> None:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        with Archive.open(path):
            return
    except BadInput:
        raise BadInput(f"{path} exists, and is no archive. Name another file.") from None


class Archive:
    """An open archive. It can be read any number of times, by one reader at a time."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file
        self._end: End | None = None

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Archive"]:
        try:
            if path.exists() and not path.is_file():
                raise BadInput(f"{path} is not a plain file. Name an archive on disk.")
            file = path.open("rb")
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from error
        with file:
            archive = cls(path, file)
            archive._check_header()
            yield archive

    @property
    def end(self) -> End:
        """Known once the file has been read through."""
        assert self._end is not None
        return self._end

    async def batches(self) -> Batches:
        """The steps, as a log would give them."""
        batches = self._batches()
        while (batch := await asyncio.to_thread(next, batches, None)) is not None:
            yield batch

    def store(self) -> Iterator[bytes]:
        return (entry.rows for entry in self._checked() if isinstance(entry, StoreRecord))

    def _batches(self) -> Iterator[list[Record]]:
        batch, size = list[Record](), 0
        steps = (entry for entry in self._checked() if isinstance(entry, StoredStep))
        try:
            for offset, step in enumerate(steps):
                batch.append(Record(Topic.JOURNAL, offset, step.stored, step.hash.encode()))
                size += len(step.stored)
                if len(batch) == BATCH_STEPS or size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        except BadInput:
            yield batch  # These go first, since their hashes may show exactly which step is bad.
            raise
        yield batch

    def _checked(self) -> Iterator[Entry]:
        """Every entry. Afterwards it raises, unless they match the `End`."""
        steps, origin, head, store, end = 0, "", "", hashlib.sha256(), None
        for entry in self._entries():
            if end is not None:
                raise self._damaged("it goes on after its end")
            if isinstance(entry, StoredStep):
                steps, origin, head = steps + 1, origin or entry.hash, entry.hash
            elif isinstance(entry, StoreRecord):
                store.update(entry.rows)
            else:
                end = entry
            yield entry
        if end is None:
            raise self._damaged(f"it is cut short after step {steps}")
        if (end.steps, end.origin, end.head) != (steps, origin, head):
            raise self._damaged(f"its steps end at step {steps}, and not as its last record says")
        if store.hexdigest() != (end.store or hashlib.sha256().hexdigest()):
            raise self._damaged("its store does not match its hash")
        self._end = end

    def _entries(self) -> Iterator[Entry]:
        self._check_header()
        self._file.seek(0)
        steps = 0
        try:
            bounded = cast(BinaryIO, _BoundedFile(self._file))
            records: Iterator[Any] = fastavro.reader(bounded, return_record_name=True)
            for kind, fields in records:
                entry = _KINDS[kind](**fields)
                steps += isinstance(entry, StoredStep)
                yield entry
        except _BlockTooLarge:
            fault = f"a block after step {steps} unpacks to over {MAX_BLOCK_BYTES:,} bytes"
            raise self._damaged(fault) from None
        except Exception as error:  # fastavro raises whatever the bad bytes happen to cause.
            raise self._damaged(f"what follows step {steps} is cut short or altered") from error

    def _check_header(self) -> None:
        self._file.seek(0)
        try:
            header = fastavro.reader(io.BytesIO(self._file.read(MAX_HEADER_BYTES)))
            version = int(header.metadata[_VERSION_KEY])
            store_version = int(header.metadata.get(_STORE_KEY, 0))
            schema = to_parsing_canonical_form(header.writer_schema)
        except Exception as error:
            raise BadInput(
                f"{self.path} is no Tenure archive, or its start is damaged. "
                "Name a file that `tenure audit export` wrote, and not a compressed copy."
            ) from error
        Format.ARCHIVE.check(version, self.path)
        Format.DATABASE.check(store_version, f"the store in {self.path}")
        # With another schema or codec, a few bytes could unpack to any size.
        is_ours = schema == to_parsing_canonical_form(schema_of(Entry))
        if not is_ours or header.codec not in ("null", "deflate"):
            raise self._damaged("its schema or its compression is not an archive's")

    def _damaged(self, fault: str) -> BadInput:
        return BadInput(f"{self.path} is damaged: {fault}. Copy it again, or use another archive.")


class _BlockTooLarge(Exception):
    pass


class _BoundedFile:
    """Refuses a block that is too large. fastavro reads each in one call, and sets no limit."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_BLOCK_BYTES:
            raise _BlockTooLarge
        data = self._file.read(size)
        if len(data) * MAX_DEFLATE_RATIO > MAX_BLOCK_BYTES:
            with suppress(zlib.error):  # It is not compressed, or fastavro will find it damaged.
                _check_unpacked_size(data)
        return data


def _check_unpacked_size(block: bytes) -> None:
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for start in range(0, len(block), PIECE_BYTES):
        size += len(inflater.decompress(block[start : start + PIECE_BYTES]))
        if size > MAX_BLOCK_BYTES:
            raise _BlockTooLarge
        if inflater.eof:
            break
