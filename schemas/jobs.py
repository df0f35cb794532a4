"""What a job asks for, where it runs, and the states of jobs and runs."""

from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis


class Command(Frozen, frozen=True):
    """What a job runs; private to its owner. `environment` names an entry of the store."""

    argv: tuple[str, ...]
    folder: str
    environment: str | None = None


class JobRequest(Frozen, frozen=True):
    """A job as submitted. Durations are in milliseconds, and a null takes the default."""

    user: str
    command: Command | None = None
    gpus: int = 0
    budget: str | None = None
    min_runtime: Millis | None = None
    grace: Millis | None = None
    time_limit: Millis | None = None
    requeue: bool = True
    priority: int = 0
    name: str = ""
    key: str | None = None
    lease: bool = False  # It must never run twice at once, even on a host that is cut off.


class Member(Frozen, frozen=True):
    """One host's part of a run: indices of GPUs or, for a job with none, of a CPU."""

    host: str
    gpus: tuple[int, ...] = ()
    cpus: tuple[int, ...] = ()


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Outcome(StrEnum):
    """How a run ended."""

    FINISHED = "finished"  # by itself, with any exit code
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    UNLAUNCHED = "unlaunched"


class Ending(StrEnum):
    """What a host saw of the end of its part of a run."""

    EXITED = "exited"  # before any stop signal
    STOPPED = "stopped"  # after the stop signal
    WITHDRAWN = "withdrawn"  # told to stop before it was launched
    LAUNCH_FAILED = "launch_failed"  # for a cause that may pass, such as a full disk
    VANISHED = "vanished"  # with no exit status, as in a reboot
