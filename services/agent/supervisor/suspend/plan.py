"""What an agent tells a supervisor about suspending a run, and what it learns in return."""

from typing import NamedTuple


class SuspendPlan(NamedTuple):
    criu: str  # the program
    search_path: str  # where CRIU's plugin finds `cuda-checkpoint`
    host_kind: str
    dump_to: str  # the path of this run's image
    dump_seconds: float  # With 0, the run is not dumped.
    max_image_mib: int
    always: bool = False  # even if the run uses a `CheckpointTimer`
    gpus: int = 0  # Pretend ones do not count.
    gpu_memory_mib: int = 0  # of all those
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


class SuspendFailed(Exception):
    """Everyone can read the `cause`. Only the owner sees `evidence`, which may name their files."""

    def __init__(self, cause: str, evidence: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.evidence = evidence
