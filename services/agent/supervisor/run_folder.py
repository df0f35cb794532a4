"""A slot: a file of one disk sector that holds a JSON object, and is rewritten in place.

A sector is written whole or not at all, and a rewrite needs no free space on the disk.
"""

import json
import os
import shutil
import signal
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import cache, cached_property
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from tenure.services.agent.supervisor.containers import ContainerSpec
from tenure.services.agent.supervisor.control import Lease
from tenure.services.agent.supervisor.fence import Fence
from tenure.services.agent.supervisor.limits import RunLimits
from tenure.services.agent.supervisor.scripts import Script

SLOT_BYTES = 512


def write_slot(path: Path, fields: dict[str, Any], *, durable: bool) -> None:
    data = json.dumps(fields).encode().ljust(SLOT_BYTES)
    assert len(data) == SLOT_BYTES, f"{path.name} has outgrown its slot"
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        os.write(file, data)
        if durable:
            os.fdatasync(file)
    finally:
        os.close(file)


def read_slot(path: Path) -> Any:
    """None if nothing was ever written. Raises ValueError if the slot is damaged."""
    try:
        file = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        data = os.read(file, 2 * SLOT_BYTES)
    finally:
        os.close(file)
    return json.loads(data) if data else None


def sync_folders(*folders: Path) -> None:
    """Make the names in these folders outlast a loss of power."""
    for folder in folders:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


# MERGED: All that passes between an agent and a supervisor: a request, and then the run's folder.
# MERGED:
# MERGED:     record    a slot: the run's GPUs, whether it was started, and how it ended
# MERGED:     control   a FIFO of orders and renewals. It has a reader for as long as anything may be running
# MERGED:     grant     its part of the host, for an agent that adopts it
# MERGED:     fence     where its markers are, for an agent that adopts it
# MERGED:     door      a socket, by which clients enter the run
# MERGED:     streams   what the run wrote, if anything, in frames
# MERGED:     output    in its place, both streams as a supervisor of 0.1.0 writes them
# MERGED:     shipped   a slot: how much of that the API has
# MERGED:     aftermath the scripts that are still to run once it has ended
# MERGED:
# MERGED: The FIFO's reading end is open before the request is sent, and travels with it. So a restarted
# MERGED: agent knows a live run by its reader, even in mid-launch, and no reused pid can mislead it.

TAG_VARIABLE = "TENURE_RUN_TAG"

_RENEWAL = b"r"
_CONTACT = b"c"
_VERDICT = b"v"
_BOOT_TIME = struct.Struct("d")


class Control(Enum):
    PREEMPT = b"p"  # the stop signal, once the minimum runtime has passed
    STOP = b"s"  # the stop signal now
    KILL = b"k"  # no signal and no grace


class Contact(NamedTuple):
    """Until this time the scheduler cannot have given the run up for its host's silence."""

    until: float

    def encode(self) -> bytes:
        return _CONTACT + _BOOT_TIME.pack(self.until)


def encode_renewal(since: float) -> bytes:
    """It goes by the FIFO, so that a lease needs nothing of the disk."""
    return _RENEWAL + _BOOT_TIME.pack(since)


def encode_over_limit(reason: str) -> bytes:
    """It has passed a limit that only the agent can watch, and is to fail for this reason."""
    return _VERDICT + reason.encode() + b"\n"


def decode_messages(data: bytes) -> Iterator[Control | Contact | float | str]:
    """Orders, contact, the times of renewals, and verdicts. A FIFO splits no short write."""
    stream = BytesIO(data)
    while kind := stream.read(1):
        if kind == _RENEWAL:
            yield _BOOT_TIME.unpack(stream.read(_BOOT_TIME.size))[0]
        elif kind == _CONTACT:
            yield Contact(*_BOOT_TIME.unpack(stream.read(_BOOT_TIME.size)))
        else:
            yield stream.readline().decode().strip() if kind == _VERDICT else Control(kind)


class RunRequest(NamedTuple):
    """What a supervisor is to run. `account` is None for the agent's own.

    `ranks` has the further variables of each process to start. With none, the host is only held.
    `port` must be free. `output` and `errors` are paths, or empty.
    """

    run_folder: str
    argv: list[str]
    folder: str
    environment: dict[str, str] | None
    variables: dict[str, str]
    account: str | None
    min_runtime_seconds: float
    grace_seconds: float
    lease_seconds: float | None = None
    lease_since: float = 0
    ranks: Sequence[dict[str, str]] = ({},)
    stop_signal: int = signal.SIGTERM
    warn_after_seconds: float | None = None
    port: int | None = None
    output: str = ""
    errors: str = ""
    before: Script | None = None
    after: Sequence[Script] = ()
    limits: RunLimits = RunLimits()
    container: ContainerSpec | None = None
    umask: int | None = None  # None leaves the agent's.
    reports_warning: bool = True  # whether an exit after the warning is told from any other
    systemctl: str = ""  # its path, if the host has it
    fence: Fence | None = None
    contact_until: float = 0
    locks_files: bool = False  # whether other hosts may add to `output` or `errors` too
    max_output_mib: int = 0
    min_free_disk_mib: int = 0

    @classmethod
    def from_json(cls, data: bytes) -> "RunRequest":
        flat = cls(*json.loads(data))
        return flat._replace(
            before=flat.before and Script(*flat.before),
            after=[Script(*fields) for fields in flat.after],
            fence=flat.fence and Fence(*flat.fence),
            limits=RunLimits(*flat.limits),
            container=flat.container and ContainerSpec(*flat.container),
        )

    def take_umask(self) -> None:
        if self.umask is not None:
            os.umask(self.umask)

    @property
    def host(self) -> str:
        return self.variables["TENURE_HOST"]

    @property
    def lease(self) -> Lease | None:
        term = self.lease_seconds
        return None if term is None else Lease(term, self.grace_seconds, self.lease_since)


class RunRecord(NamedTuple):
    """`tag` is in the environment of the run's processes. `ending` is a value of `Ending`.

    `earlier_cpu_ms` is what its supervisor's earlier runs used. `is_silent` if it left no output.
    """

    tag: str = ""
    gpu_mask: int = 0
    started: bool = False
    boot: str = ""
    supervisor: int = 0
    earlier_cpu_ms: int = 0
    ending: str | None = None
    exit_code: int | None = None
    detail: str = ""
    is_silent: bool = False

    @property
    def gpus(self) -> tuple[int, ...]:
        return tuple(gpu for gpu in range(self.gpu_mask.bit_length()) if self.gpu_mask >> gpu & 1)


def _file(name: str) -> "cached_property[Path]":
    return cached_property(lambda folder: folder.path / name)


class RunFolder:
    record = _file("record")
    control = _file("control")
    grant = _file("grant")
    fence = _file("fence")
    output = _file("streams")
    plain_output = _file("output")
    shipped = _file("shipped")
    aftermath = _file("aftermath")

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def door(self) -> Iterator[str]:
        """The socket's path, by way of an open folder: a socket's address holds only 107 bytes."""
        folder = os.open(self.path, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/door"
        finally:
            os.close(folder)

    def read(self) -> RunRecord:
        try:
            return RunRecord(**read_slot(self.record) or {})
        except (ValueError, TypeError):
            return RunRecord(started=True)  # It may have been, so it must not be started again.

    def write(self, record: RunRecord, *, durable: bool) -> None:
        while record.detail and len(json.dumps(record._asdict())) > SLOT_BYTES:
            record = record._replace(detail=record.detail[:-1])
        write_slot(self.record, record._asdict(), durable=durable)

    def delete(self) -> None:
        """Most hold only these, and to walk a folder takes three times the calls."""
        try:
            for name in ("control", "record", "grant", "fence", "door"):
                os.unlink(f"{self.path}/{name}")  # noqa: PTH108
            self.path.rmdir()
        except OSError:
            if self.path.exists():
                shutil.rmtree(self.path)


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
