"""The version of every format that outlives a process, and the one way to refuse a newer one.

Avro records are not here: each starts with the fingerprint of its schema, which `codec` checks.
"""

from enum import Enum
from typing import Any, TypeVar

import msgspec

from tenure.schemas.errors import TenureError
from tenure.schemas.frozen import Frozen

T = TypeVar("T")


class NewerFormat(TenureError):
    """It is not damaged, so nothing may mend, replace or delete it."""


class _Stamp(Frozen, frozen=True):
    version: int


class Format(Enum):
    """Raise a version with any change that an earlier release would misread."""

    LOG = "embedded log", 1
    DATABASE = "database", 2  # the number of the last migration
    SNAPSHOT = "snapshot", 2  # It changes too when a fold's result does, though its types do not.
    ARCHIVE = "archive", 1
    HOME = "home", 1
    STATE_FOLDER = "state folder", 2  # with all that passes between an agent and a supervisor
    POSTING = "posting", 1
    SHELL = "saved shell", 1  # with its workspace
    SLURM_PLAN = "Slurm plan", 1
    SLURM_NOTES = "Slurm notes", 1
    RECIPE = "workload recipe", 1

    def __init__(self, label: str, version: int) -> None:
        self.label = label
        self.version = version

    def check(self, found: int, where: object) -> None:
        if found > self.version:
            raise NewerFormat(
                f"a newer Tenure wrote {where}: it has version {found} of the {self.label} "
                f"format, and this Tenure reads up to version {self.version}. Upgrade this one."
            )

    def stamped(self, value: msgspec.Struct) -> dict[str, Any]:
        """Its fields and the version, for JSON or MessagePack."""
        fields: dict[str, Any] = msgspec.to_builtins(value, builtin_types=[bytes])
        return {"version": self.version} | fields

    def read(self, fields: Any, kind: type[T], where: object) -> T:
        """Undo `stamped`. The version comes first, since a newer one's fields may be anything."""
        self.check(msgspec.convert(fields, _Stamp).version, where)
        return msgspec.convert(fields, kind)


# MERGED: The version of all that agents and services say to each other, by the API and by Kafka.

# Raise it when an agent comes to send or need what earlier services do not know. Any change to
# the schema of `tenure.hosts` or `tenure.usage` is such a case.
PROTOCOL = 2
OLDEST_PROTOCOL = 1  # that the API still serves
PROTOCOL_HEADER = "tenure-agent-protocol"
PROTOCOL_MISMATCH_STATUS = 412


def find_protocol_fault(spoken: int) -> str | None:
    if spoken > PROTOCOL:
        return (
            f"this agent is too new: it speaks protocol {spoken}, and the cluster serves up to "
            f"{PROTOCOL}. Upgrade the cluster's services, or install their release on this host."
        )
    if spoken < OLDEST_PROTOCOL:
        return (
            f"this agent is too old: it speaks protocol {spoken}, and the cluster serves none "
            f"before {OLDEST_PROTOCOL}. Install the cluster's release here, and restart the agent."
        )
    return None
