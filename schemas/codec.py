"""Turns frozen types into bytes and back, in Avro's single-object encoding.

That is two marker bytes, the eight-byte fingerprint of the writer's schema, and plain Avro.
Every schema ever published stays in `avro/history`, so what it wrote can still be read.
"""

import io
import json
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from tenure.schemas.avro.mapping import Mapping, derive
from tenure.schemas.decisions import Published
from tenure.schemas.errors import BadInput
from tenure.schemas.events import AdminEvent, HostEvent, JobEvent, UsageEvent
from tenure.schemas.steps import Step

T = TypeVar("T")

SCHEMA_FOLDER = Path(__file__).parent / "avro"
MARKER = b"\xc3\x01"
HEADER_BYTES = 10


class Undecodable(BadInput):
    """The bytes are not a record of this codec."""


def header_of(schema: Any) -> bytes:
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class Codec(Generic[T]):
    def __init__(self, name: str, python_type: Any, folder: Path = SCHEMA_FOLDER) -> None:
        self.name = name
        self._python_type = python_type
        self._folder = folder

    @property
    def schema(self) -> Any:
        return self._mapping.schema

    @cached_property
    def header(self) -> bytes:
        return header_of(self.schema)

    def history(self) -> list[Any]:
        """Every published form of this schema."""
        paths = sorted(self._folder.glob(f"history/{self.name}.*.avsc"))
        return [json.loads(path.read_text()) for path in paths]

    def encode(self, value: T) -> bytes:
        out = io.BytesIO()
        out.write(self.header)
        fastavro.schemaless_writer(out, self._parsed, self._mapping.to_avro(value))
        return out.getvalue()

    def decode(self, data: bytes) -> T:
        schemas = self._schemas_for(data[:HEADER_BYTES])
        body = io.BytesIO(data)
        body.seek(HEADER_BYTES)
        try:
            plain = fastavro.schemaless_reader(body, *schemas, return_record_name=True)
            value: T = self._mapping.from_avro(plain)
        except Exception as error:  # fastavro raises whatever the bad bytes happen to cause
            raise Undecodable(f"its body does not follow the {self.name} schema") from error
        if body.tell() != len(data):
            raise Undecodable(f"it has bytes after the end of its {self.name}")
        return value

    def _schemas_for(self, header: bytes) -> tuple[Any, Any]:
        """The writer's schema, and the reader's where that differs."""
        if header == self.header:
            return self._parsed, None
        if len(header) < HEADER_BYTES or not header.startswith(MARKER):
            raise Undecodable("it does not start with C3 01 and the fingerprint of a schema")
        if header not in self._earlier:
            raise Undecodable(
                f"its schema {header[2:].hex()} is no {self.name} schema that this version knows"
            )
        return self._earlier[header], self._parsed

    @cached_property
    def _mapping(self) -> Mapping:
        return derive(self._python_type)

    @cached_property
    def _parsed(self) -> Any:
        return fastavro.parse_schema(self.schema)

    @cached_property
    def _earlier(self) -> dict[bytes, Any]:
        return {header_of(schema): fastavro.parse_schema(schema) for schema in self.history()}


JOB_EVENTS: Codec[JobEvent] = Codec("job_event", JobEvent)
ADMIN_EVENTS: Codec[AdminEvent] = Codec("admin_event", AdminEvent)
HOST_EVENTS: Codec[HostEvent] = Codec("host_event", HostEvent)
USAGE_EVENTS: Codec[UsageEvent] = Codec("usage_event", UsageEvent)
DECISIONS: Codec[Published] = Codec("decision", Published)
STEPS: Codec[Step] = Codec("step", Step)
CODECS: tuple[Codec[Any], ...] = (
    JOB_EVENTS,
    ADMIN_EVENTS,
    HOST_EVENTS,
    USAGE_EVENTS,
    DECISIONS,
    STEPS,
)
