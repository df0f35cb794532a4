"""Version 11 of Kafka's metadata request. It has topic ids, and aiokafka stops at version 5."""

import base64
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from aiokafka.protocol import types
from aiokafka.protocol.api import Request, RequestStruct, Response


class _Uuid:
    @staticmethod
    def encode(value: bytes) -> bytes:
        return value

    @staticmethod
    def decode(data: BytesIO) -> str:
        return base64.urlsafe_b64encode(data.read(16)).decode().rstrip("=")  # as Kafka prints it


_TEXT = types.CompactString("utf-8")
_NODES = types.CompactArray(types.Int32)
_TAGS = ("tags", types.TaggedFields)
_BROKERS = types.CompactArray(
    ("id", types.Int32), ("host", _TEXT), ("port", types.Int32), ("rack", _TEXT), _TAGS
)
_PARTITIONS = types.CompactArray(
    *[("error", types.Int16), ("index", types.Int32)],
    *[("leader", types.Int32), ("epoch", types.Int32)],
    *[("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES), _TAGS],
)
_TOPICS = types.CompactArray(
    *[("error", types.Int16), ("name", _TEXT), ("id", _Uuid), ("internal", types.Boolean)],
    *[("partitions", _PARTITIONS), ("operations", types.Int32), _TAGS],
)


class _MetadataResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 11
    SCHEMA = types.Schema(
        *[("throttle", types.Int32), ("brokers", _BROKERS), ("cluster", _TEXT)],
        *[("controller", types.Int32), ("topics", _TOPICS), _TAGS],
    )


class _MetadataStruct(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 11, True, _MetadataResponse
    SCHEMA = types.Schema(
        ("topics", types.CompactArray(("id", _Uuid), ("name", _TEXT), _TAGS)),
        *[("create", types.Boolean), ("with_operations", types.Boolean), _TAGS],
    )


class Metadata(Request[_MetadataStruct]):  # type: ignore[misc]
    """Asks about these topics, and never creates one."""

    API_KEY = 3

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def build(self, struct: Any) -> Any:
        return struct([(bytes(16), name, {}) for name in self._names], False, False, {})
