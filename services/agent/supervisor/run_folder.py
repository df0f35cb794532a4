"""What an agent and a supervisor share: the request that starts a run, and the run's folder.

    record     a slot with the run's GPUs, whether it was started, and how it ended
    control    a FIFO for the agent's messages. It has a reader while any of the run may be alive
    door       the Unix socket for `tenure exec`
    streams    the run's output, if it wrote any, in frames
    output     the same as plain bytes, if the supervisor is of 0.1.0
    shipped    a slot with how much of the output the API has
    silence    a slot with the limits that a pause in its progress has passed, while it lasts
    leader     exists once the job's leader has succeeded here, while other roles go on
    aftermath  the cleanup scripts that must run after it has ended
    grant      the run's part of the host, for an agent that adopts it
    fence      where its fence markers are, for an agent that adopts it
    files      where its results and snapshot are on this host, until they are saved
    suspend    a slot with whether it was restored, and the digest of its dump
    criu       CRIU's files, during a dump or a restore

A *slot* is a file of one disk sector that holds a JSON object and is rewritten in place. A sector
is written whole or not at all, and a rewrite needs no free space.

The agent opens the FIFO's reading end before it sends the request, and sends it along. So a
restarted agent knows that a run is alive if its FIFO has a reader, even in mid-launch, and a reused
pid cannot mislead it.
"""

import json
import math
import os
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tenure.services.agent.supervisor.containers import ContainerSpec
from tenure.services.agent.supervisor.control import Lease, RunTerms
from tenure.services.agent.supervisor.fence import Fence
from tenure.services.agent.supervisor.limits import RunLimits
from tenure.services.agent.supervisor.scripts import Script

TAG_VARIABLE = "TENURE_RUN_TAG"  # Every process of a run has the run's random tag in it.
RESULTS_VARIABLE = "TENURE_RESULTS"
SLOT_BYTES = 512


class SuspendPlan(NamedTuple):
    """How a run is to be dumped or restored. suspend/ carries it out."""

    criu: str  # the program
    search_path: str  # CRIU's PATH
    host_kind: str
    dump_to: str  # the path of this run's image
    dump_seconds: float  # With 0, the run is not dumped.
    max_image_mib: int
    always: bool = False  # even if the run uses a `CheckpointTimer`
    gpu_uuids: Sequence[str] = ()  # of its real GPUs
    gpu_memory_mib: int = 0  # its part of all those
    library_path: str = ""  # the agent's LD_LIBRARY_PATH, which may lead to the GPUs' driver
    restore_from: str = ""  # the path of an earlier run's image
    restore_digest: str = ""
    restore_mib: int = 0
    restore_seconds: float = 0


class SuspendResult(NamedTuple):
    """It is stored under these field names. With a `digest`, the run was dumped."""

    was_restored: bool = False
    digest: str = ""
    size_mib: int = 0
    host_kind: str = ""
    fault: str = ""  # why a dump or a restore failed


class RoleRank(NamedTuple):
    """What one process of a job with roles has of its own, besides its variables."""

    argv: list[str]
    is_leader: bool
    gpus: list[int]  # which of the run's GPUs on this host, counted from 0


class RunRequest(NamedTuple):
    """What a supervisor is to run.

    Add new fields last, with a default, here and in the tuples inside it: the exec helper reads the
    request of an older supervisor by position.
    """

    run_folder: str
    argv: list[str]
    folder: str  # the job's working directory
    environment: dict[str, str] | None  # the submitter's; None gives a plain one
    variables: dict[str, str]  # Tenure's own, which are set on top
    account: str | None  # None is the agent's own.
    min_runtime_seconds: float
    grace_seconds: float
    lease_seconds: float | None = None
    lease_since: float = 0
    ranks: Sequence[dict[str, str]] = ({},)  # each process's own variables; () only holds the host
    stop_signal: int = signal.SIGTERM
    warn_after_seconds: float | None = None
    port: int | None = None  # The launch fails if it is in use.
    output: str = ""  # the path of --output
    errors: str = ""  # the path of --errors
    before: Script | None = None
    after: Sequence[Script] = ()
    limits: RunLimits = RunLimits()
    container: ContainerSpec | None = None
    umask: int | None = None  # None leaves the agent's.
    reports_warning: bool = True  # whether an exit after the warning has the ending `warned`
    systemctl: str = ""  # its path, if the host has it
    fence: Fence | None = None
    contact_until: float = 0
    locks_files: bool = False  # whether other hosts may append to `output` or `errors` too
    max_output_mib: int = 0
    min_free_disk_mib: int = 0
    stall_seconds: float | None = None
    quiet_seconds: float = 0  # No shorter pause in its progress is unusual.
    is_gang: bool = False
    py_spy: str = ""  # its path, if the run may need it and the host has it
    suspend: SuspendPlan | None = None
    has_peers: bool = False  # whether the same command starts on other hosts, to train as one
    time_limit_seconds: float | None = None
    warn_before_seconds: float = 0
    role_ranks: Sequence[RoleRank] = ()  # one for each of `ranks`, if the job has roles
    other_ports: Sequence[int] = ()  # as `port`
    shell_folder: str = ""  # the job's folder if it is a shell, whose server starts in /
    notes: Sequence[str] = ()  # for the start of its output
    clean_env: bool = False  # whether `environment` is set on top of a plain one
    may_use_docker: bool = False  # whether a Slurm job's steps would run their images under it

    @classmethod
    def from_json(cls, data: bytes | str) -> "RunRequest":
        flat = cls(*json.loads(data))
        return flat._replace(
            before=flat.before and Script(*flat.before),
            after=[Script(*fields) for fields in flat.after],
            fence=flat.fence and Fence(*flat.fence),
            limits=RunLimits(*flat.limits),
            suspend=flat.suspend and SuspendPlan(*flat.suspend),
            container=flat.container and ContainerSpec(*flat.container),
            role_ranks=[RoleRank(*fields) for fields in flat.role_ranks],
        )

    def role_of(self, rank: int) -> str:
        return self.ranks[rank]["TENURE_ROLE"] if self.role_ranks else ""

    def for_rank(self, rank: int) -> "RunRequest":
        """The request as one process sees it, with its role's command and GPUs."""
        if not self.role_ranks:
            return self
        own = self.role_ranks[rank]
        container = self.container and self.container._replace(visible_gpus=own.gpus)
        return self._replace(argv=own.argv, container=container)

    def set_umask(self) -> None:
        if self.umask is not None:
            os.umask(self.umask)

    @property
    def host(self) -> str:
        return self.variables["TENURE_HOST"]

    @property
    def tag(self) -> str:
        return self.variables[TAG_VARIABLE]

    @property
    def terms(self) -> RunTerms:
        return RunTerms(self.min_runtime_seconds, self.time_limit_seconds or math.inf)

    @property
    def lease(self) -> Lease | None:
        term = self.lease_seconds
        return None if term is None else Lease(term, self.grace_seconds, self.lease_since)


class RunRecord(NamedTuple):
    """What the host's disk knows of a run. It is stored under these field names."""

    tag: str = ""
    gpu_mask: int = 0
    started: bool = False
    boot: str = ""  # the id of the boot in which it was started
    supervisor: int = 0  # a pid
    earlier_cpu_ms: int = 0  # what that supervisor's earlier runs used
    ending: str | None = None  # a value of `Ending`, once nothing of the run is left
    exit_code: int | None = None
    detail: str = ""
    ended: int | None = None  # when a process first failed, or else all ended, by this host's clock
    is_silent: bool = False  # whether it left no output
    out_of_memory: bool | None = None  # This and those below are as in `RunExited`.
    used_timer: bool = False
    wrote_nothing: bool = False
    stalled: bool = False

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
    files = _file("files")
    output = _file("streams")
    plain_output = _file("output")
    silence = _file("silence")
    leader_succeeded = _file("leader")
    shipped = _file("shipped")
    cleanup = _file("aftermath")
    suspension = _file("suspend")
    criu = _file("criu")

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def exec_socket(self) -> Iterator[str]:
        """A socket's address holds only 107 bytes, so this path goes through the open folder."""
        folder = os.open(self.path, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/door"
        finally:
            os.close(folder)

    def read(self) -> RunRecord:
        try:
            return RunRecord(**read_slot(self.record) or {})
        except (ValueError, TypeError):
            return RunRecord(started=True)  # It may have started, so it must not start again.

    def read_suspension(self) -> SuspendResult:
        try:
            return SuspendResult(**read_slot(self.suspension) or {})
        except (OSError, ValueError, TypeError):
            return SuspendResult()

    def write(self, record: RunRecord, *, durable: bool) -> None:
        while record.detail and len(json.dumps(record._asdict())) > SLOT_BYTES:
            record = record._replace(detail=record.detail[:-1])
        write_slot(self.record, record._asdict(), durable=durable)

    def delete(self) -> None:
        """Most folders hold only the usual files, and `rmtree` makes three times as many calls."""
        try:
            for name in ("control", "record", "grant", "fence", "door"):
                os.unlink(f"{self.path}/{name}")  # noqa: PTH108
            self.path.rmdir()
        except OSError:
            if self.path.exists():
                shutil.rmtree(self.path)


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
    """Make the entries of these folders survive a loss of power."""
    for folder in folders:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
