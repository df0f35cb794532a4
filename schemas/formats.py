"""The version of each stored format, and of the protocol between agents and services.

A program refuses anything newer than it knows. Avro records are not listed here, since each starts
with the fingerprint of its own schema.
"""

from enum import Enum
from typing import Any, TypeVar

import msgspec

from tenure.schemas.errors import TenureError
from tenure.schemas.frozen import Frozen

T = TypeVar("T")

# Raise this when agents start to send or need something that earlier services do not know, by the
# API or by Kafka. Any change to the schema of `tenure.hosts` or `tenure.usage` counts.
PROTOCOL = 2
OLDEST_PROTOCOL = 1  # the oldest that the API still serves
PROTOCOL_HEADER = "tenure-agent-protocol"
PROTOCOL_MISMATCH_STATUS = 412


class NewerFormat(TenureError):
    """A later release wrote the data. It is not damaged, so it must not be repaired or deleted."""


class _Versioned(Frozen, frozen=True):
    version: int


class Format(Enum):
    """Raise a version with any change that an earlier release would misread."""

    LOG = "embedded log", 1
    DATABASE = "database", 8  # the number of the last migration
    SNAPSHOT = "snapshot", 2  # Raise it also when a fold computes other values of the same types.
    ARCHIVE = "archive", 1
    HOME = "home", 1
    STATE_FOLDER = "state folder", 2  # includes the messages between agent and supervisor
    POSTING = "posting", 1
    SHELL = "saved shell", 1  # includes its workspace
    LISTING = "listing of files", 1  # of a job's snapshot, or of its results
    SLURM_PLAN = "Slurm plan", 1
    SLURM_NOTES = "Slurm notes", 1
    SLURM_STEP = "Slurm step", 1
    RECIPE = "workload recipe", 1
    SEAL = "seal", 1  # of predictions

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
        """The value's fields and this format's version, ready for JSON or MessagePack."""
        fields: dict[str, Any] = msgspec.to_builtins(value, builtin_types=[bytes])
        return {"version": self.version} | fields

    def read(self, fields: Any, kind: type[T], where: object) -> T:
        """Undo `stamped`. The version is checked first, since a newer one may have any fields."""
        self.check(msgspec.convert(fields, _Versioned).version, where)
        return msgspec.convert(fields, kind)


def find_protocol_fault(protocol: int) -> str | None:
    if protocol > PROTOCOL:
        return (
            f"this agent is too new: it speaks protocol {protocol}, and the cluster serves up to "
            f"{PROTOCOL}. Upgrade the cluster's services, or install their release on this host."
        )
    if protocol < OLDEST_PROTOCOL:
        return (
            f"this agent is too old: it speaks protocol {protocol}, and the cluster serves none "
            f"before {OLDEST_PROTOCOL}. Install the cluster's release here, and restart the agent."
        )
    return None
