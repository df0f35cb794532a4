"""What a job asks for, where it runs, and the states of jobs and runs."""

from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.needs import Needs
from tenure.schemas.units import WHOLE, MiB, Millis, Parts


class Span(Frozen, frozen=True):
    """Indices from `first` to `last`, both included."""

    first: int
    last: int
    step: int = 1


class Array(Frozen, frozen=True):
    """A task for each index, of which `limit` may be queued or running at once; 0 is no limit."""

    spans: tuple[Span, ...]
    limit: int = 0

    @property
    def size(self) -> int:
        return sum((span.last - span.first) // span.step + 1 for span in self.spans)

    def indices(self) -> list[int]:
        return [i for span in self.spans for i in range(span.first, span.last + 1, span.step)]

    def place_of(self, index: int) -> int | None:
        """How many tasks come before the one with this index, if there is one."""
        before = 0
        for span in self.spans:
            indices = range(span.first, span.last + 1, span.step)
            if index in indices:
                return before + indices.index(index)
            before += len(indices)
        return None


class Awaited(StrEnum):
    """How a job must end. An array has succeeded if all its tasks have."""

    OK = "ok"
    ANY = "any"
    NOT_OK = "not_ok"


class After(Frozen, frozen=True):
    """An array's id stands for all its tasks, or with `task` for the first, whose id it is."""

    job: int
    awaited: Awaited = Awaited.OK
    task: bool = False


class Container(Frozen, frozen=True):
    """An image to run in. With no `runtime` the host chooses. A mount is `FROM[:TO[:ro]]`."""

    image: str
    runtime: str = ""
    mounts: tuple[str, ...] = ()


class Command(Frozen, frozen=True):
    """`environment` names an entry of the store. `output` and `errors` are patterns of paths.

    `warn_before` sends the stop signal that long before the time limit too. With `per_gpu` each
    GPU gets a process. With `first_host_only` the others are only held, until that one ends.
    `shell` names the interactive shell that the job is. `slurm` is what Slurm's commands note of
    a job that they submitted. With no `umask` it has its agent's.
    """

    argv: tuple[str, ...]
    folder: str
    environment: str | None = None
    stop_signal: str = "TERM"
    warn_before: Millis | None = None
    per_gpu: bool = False
    first_host_only: bool = False
    output: str = ""
    errors: str = ""
    container: Container | None = None
    webhook: str | None = None
    shell: str | None = None
    slurm: str = ""
    umask: int | None = None


class JobRequest(Frozen, frozen=True):
    """A job as submitted. Durations are in milliseconds, and a null takes the default.

    `gpus` counts the GPUs that it uses, in whole or in part. `pools` are in order of choice.
    """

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
    needs: Needs = Needs()
    pools: tuple[str, ...] = ()
    array: Array | None = None
    after: tuple[After, ...] = ()
    retries: int = 0  # after runs that fail
    hold: bool = False
    comment: str = ""

    @property
    def size(self) -> int:
        """The jobs that it makes. Their ids follow one another."""
        return self.array.size if self.array else 1


class Member(Frozen, frozen=True):
    """One host's part of a run: indices of GPUs or, for a job with none, of CPUs.

    It has `gpu_part` thousandths of each GPU. `devices` are indices among the host's.
    """

    host: str
    gpus: tuple[int, ...] = ()
    cpus: tuple[int, ...] = ()
    gpu_part: Parts = WHOLE
    millicpus: Parts = 0
    memory_mib: MiB = 0
    devices: tuple[int, ...] = ()

    @property
    def parts(self) -> Parts:
        """What it is charged for."""
        return len(self.gpus or self.cpus) * self.gpu_part


class Rendezvous(Frozen, frozen=True):
    """Where a run's processes find one another: its first host, and a port of its own."""

    address: str
    port: int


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
    REQUEUED = "requeued"  # at a person's or its own request
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    LAUNCH_FAILED = "launch_failed"
    WARNED = "warned"  # It left at the warning of its time limit, and goes on in a new run.


class Ending(StrEnum):
    """What a host saw of the end of its part of a run."""

    EXITED = "exited"  # before any stop signal
    STOPPED = "stopped"  # after the stop signal
    WITHDRAWN = "withdrawn"  # told to stop before it was launched
    LAUNCH_FAILED = "launch_failed"  # for a cause that may pass, such as a full disk
    VANISHED = "vanished"  # with no exit status, as in a reboot
    WARNED = "warned"  # by itself, but after the warning that its time limit is near


class Why(Frozen, frozen=True):
    """The reason that binds. `sooner` lists changes to the job that would start it earlier."""

    reason: str
    start_by: float | None = None
    place_in_line: int | None = None
    sooner: tuple[str, ...] = ()
