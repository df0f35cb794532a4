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
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tenure.schemas.avro.binary import Wire, wire_of
from tenure.schemas.avro.schema import schema_of
from tenure.schemas.decisions import Published
from tenure.schemas.errors import BadInput
from tenure.schemas.events import AdminEvent, HostEvent, JobEvent, UsageEvent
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
        return self.header + self._wire.write(value)

    def decode(self, data: bytes) -> T:
        body = io.BytesIO(data)
        earlier = self._earlier_schema(body.read(HEADER_BYTES))
        try:
            value: T = self._wire.read((self._brought_up(body, earlier) if earlier else body).read)
        except Exception as error:  # The readers raise whatever the bad bytes happen to cause.
            raise Undecodable(f"its body does not follow the {self.name} schema") from error
        if body.tell() != len(data):
            raise Undecodable(f"it has bytes after the end of its {self.name}")
        return value

    def _earlier_schema(self, header: bytes) -> Any:
        """The writer's schema, unless that is the current one."""
        if header == self.header:
            return None
        if len(header) < HEADER_BYTES or not header.startswith(MARKER):
            raise Undecodable("it does not start with C3 01 and the fingerprint of a schema")
        if header not in self._earlier:
            raise UnknownSchema(
                f"its schema {header[2:].hex()} is no {self.name} schema that this version knows"
            )
        return self._earlier[header]

    def _brought_up(self, body: io.BytesIO, earlier: Any) -> io.BytesIO:
        """The record as the current schema would have it, by Avro's rules of resolution."""
        plain = fastavro.schemaless_reader(body, earlier, self._parsed, return_record_name=True)
        fastavro.schemaless_writer(current := io.BytesIO(), self._parsed, plain)
        return io.BytesIO(current.getvalue())

    @cached_property
    def _wire(self) -> Wire:
        return wire_of(self._python_type)

    @cached_property
    def _parsed(self) -> Any:
        return fastavro.parse_schema(self.schema)

    @cached_property
    def _earlier(self) -> dict[bytes, Any]:
        return {header_of(schema): fastavro.parse_schema(schema) for schema in self.history()}


class SharingCodec(Codec[T]):
    """Hands a record that this process has just made or decoded to later readers of its bytes.

    The leader, the API and the processor then share the work, and the memory of each request.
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
