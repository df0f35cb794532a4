"""Turns frozen types into bytes and back, in Avro's single-object encoding.

That is two marker bytes, the eight-byte fingerprint of the writer's schema, and plain Avro.
Every schema ever published stays in `avro/history`, so what it wrote can still be read.
"""

import io
import json
from collections import OrderedDict
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tenure.schemas.avro.datum import from_datum, to_datum
from tenure.schemas.avro.schema import schema_of
from tenure.schemas.decisions import Published
from tenure.schemas.errors import BadInput
from tenure.schemas.events import AdminEvent, HostEvent, JobEvent, UsageEvent
from tenure.schemas.migration import migrate
from tenure.schemas.steps import Step

T = TypeVar("T")

SCHEMA_FOLDER = Path(__file__).parent
MARKER = b"\xc3\x01"
HEADER_BYTES = 10
SHARED_BYTES = 1024 * 1024  # of records that are kept for later readers


class Undecodable(BadInput):
    """The bytes are not a record of this codec."""


class UnknownSchema(Undecodable):
    """The record is well formed, and most likely a newer release's."""


def header_of(schema: Any) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class Codec(Generic[T]):
    def __init__(self, name: str, python_type: Any, folder: Path = SCHEMA_FOLDER) -> None:
        self.name = name
        self._python_type = python_type
        self._folder = folder

    @cached_property
    def schema(self) -> Any:
        return schema_of(self._python_type)

    @cached_property
    def header(self) -> bytes:
        return header_of(self.schema)

    def history(self) -> list[Any]:
        """Every published form of this schema."""
        paths = sorted(self._folder.glob(f"history/{self.name}.*.avsc"))
        return [json.loads(path.read_text()) for path in paths]

    def encode(self, value: T) -> bytes:
        data = io.BytesIO()
        data.write(self.header)
        fastavro.schemaless_writer(data, self._parsed, to_datum(value, self._is_union))
        return data.getvalue()

    def decode(self, data: bytes) -> T:
        body = io.BytesIO(data)
        schema = self._writers_schema(body.read(HEADER_BYTES))
        # An odd byte starts a negative number, and fastavro would count that branch from the end.
        if self._is_union and len(data) > HEADER_BYTES and data[HEADER_BYTES] & 1:
            raise Undecodable(f"its body starts with no branch of the {self.name} schema")
        try:
            datum = fastavro.schemaless_reader(
                body, schema, None, return_record_name=True, return_record_name_override=True
            )
            fields = from_datum(datum, None if schema is self._parsed else migrate)
            value: T = msgspec.convert(fields, self._python_type)
        except Exception as error:  # fastavro raises whatever the bad bytes happen to cause.
            raise Undecodable(f"its body does not follow the {self.name} schema") from error
        if body.tell() != len(data):
            raise Undecodable(f"it has bytes after the end of its {self.name}")
        return value

    def _writers_schema(self, header: bytes) -> Any:
        if header == self.header:
            return self._parsed
        if len(header) < HEADER_BYTES or not header.startswith(MARKER):
            raise Undecodable("it does not start with C3 01 and the fingerprint of a schema")
        if header not in self._published:
            raise UnknownSchema(
                f"its schema {header[2:].hex()} is no {self.name} schema that this version knows"
            )
        return self._published[header]

    @property
    def _is_union(self) -> bool:
        return isinstance(self.schema, list)

    @cached_property
    def _parsed(self) -> Any:
        return fastavro.parse_schema(self.schema)

    @cached_property
    def _published(self) -> dict[bytes, Any]:
        return {header_of(schema): fastavro.parse_schema(schema) for schema in self.history()}


class SharingCodec(Codec[T]):
    """Caches the records that this process has lately encoded or decoded, by their bytes.

    In one process, the leader, the API and the processor then decode each step at most once, and
    hold one copy of each job's request between them.
    """

    def __init__(self, name: str, python_type: Any) -> None:
        super().__init__(name, python_type)
        self._recent: OrderedDict[bytes, T] = OrderedDict()
        self._size = 0

    def share(self, value: T, data: bytes) -> None:
        """`data` must be the value's encoding."""
        self._size += 0 if data in self._recent else len(data)
        self._recent[data] = value
        while self._size > SHARED_BYTES:
            self._size -= len(self._recent.popitem(last=False)[0])

    def decode(self, data: bytes) -> T:
        if (value := self._recent.get(data)) is None:
            self.share(value := super().decode(data), data)
        return value


JOB_EVENTS: Codec[JobEvent] = Codec("job_event", JobEvent)
ADMIN_EVENTS: Codec[AdminEvent] = Codec("admin_event", AdminEvent)
HOST_EVENTS: Codec[HostEvent] = Codec("host_event", HostEvent)
USAGE_EVENTS: Codec[UsageEvent] = Codec("usage_event", UsageEvent)
DECISIONS: Codec[Published] = Codec("decision", Published)
STEPS: SharingCodec[Step] = SharingCodec("step", Step)
CODECS: tuple[Codec[Any], ...] = (
    JOB_EVENTS,
    ADMIN_EVENTS,
    HOST_EVENTS,
    USAGE_EVENTS,
    DECISIONS,
    STEPS,
)
