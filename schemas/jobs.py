"""What a job asks for, where it runs, and the states of jobs and runs."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from tenure.schemas.endpoints import Endpoint, NamedPort
from tenure.schemas.frozen import Frozen
from tenure.schemas.needs import Needs
from tenure.schemas.roles import JobRole, RoleCommand, RoleHosts, RolePart
from tenure.schemas.units import WHOLE, MiB, Millis, Parts


class Span(Frozen, frozen=True):
    """Indices from `first` to `last`, both included."""

    first: int
    last: int
    step: int = 1


class Array(Frozen, frozen=True):
    """A task for each index. At most `limit` may be queued or running at once, unless it is 0."""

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
    """How a job must end, or that it must start. An array has done so if all its tasks have."""

    OK = "ok"
    ANY = "any"
    NOT_OK = "not_ok"
    START = "start"  # or end without having started


class After(Frozen, frozen=True):
    """A job to wait for. An array's id means all its tasks, or with `task` only the first."""

    job: int
    awaited: Awaited = Awaited.OK
    task: bool = False


class Container(Frozen, frozen=True):
    """An image to run in. With no `runtime` the host chooses. A mount is `FROM[:TO[:ro]]`."""

    image: str
    runtime: str = ""
    mounts: tuple[str, ...] = ()


class Command(Frozen, frozen=True):
    """What a job runs and how. Only its owner may see it, and it cannot be changed.

    `environment` is the digest of the variables in the store. The other fields are the job options
    of the same names.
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
    stall_timeout: Millis | None = None
    roles: tuple[RoleCommand, ...] = ()
    endpoints: tuple[NamedPort, ...] = ()
    secrets: tuple[str, ...] = ()
    notify: tuple[str, ...] = ()
    notify_to: str = ""
    snapshot: bool = False
    snapshot_id: str = ""
    commit: str = ""
    clean_env: bool = False


class Suspend(StrEnum):
    """Whether a preempted run is dumped to disk, so that the next run goes on from there."""

    AUTO = "auto"  # unless the job is known to save its own work
    ALWAYS = "always"
    NEVER = "never"


class SuspendedImage(Frozen, frozen=True):
    """The dump of a run. Root restores it only if it has this `digest`, which is its SHA-256.

    It can be restored on a host whose `suspend_kind` is `host_kind`.
    """

    run: int
    digest: str
    host_kind: str
    size_mib: MiB = 0


# `options/declarations.py` says what each field means, and how a user sets it.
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
    lease: bool = False
    needs: Needs = Needs()
    pools: tuple[str, ...] = ()
    array: Array | None = None
    after: tuple[After, ...] = ()
    retries: int = 0
    hold: bool = False
    comment: str = ""
    suspend: Suspend = Suspend.AUTO
    saves_work: bool = False
    roles: tuple[JobRole, ...] = ()  # With these, `gpus` is their sum.
    begin: Millis | None = None
    max_failures: int = 0

    @property
    def has_gate(self) -> bool:
        """Whether it is kept out of the queue until the scheduler lets it in."""
        return bool(self.array or self.after or self.begin)

    @property
    def size(self) -> int:
        """The number of jobs that it makes. Their ids are consecutive."""
        return self.array.size if self.array else 1


class Member(Frozen, frozen=True):
    """One host's part of a run: the indices of its GPUs or, for a job with none, of its CPUs.

    It has `gpu_part` thousandths of each GPU. `devices` are indices into the host's devices. With
    `roles`, each amount is the sum of theirs, so it may have both GPUs and CPUs.
    """

    host: str
    gpus: tuple[int, ...] = ()
    cpus: tuple[int, ...] = ()
    gpu_part: Parts = WHOLE
    millicpus: Parts = 0
    memory_mib: MiB = 0
    devices: tuple[int, ...] = ()
    roles: tuple[RolePart, ...] = ()

    @classmethod
    def of_roles(cls, host: str, roles: Sequence[RolePart]) -> "Member":
        return cls(
            host=host,
            gpus=tuple(sorted(index for each in roles for index in each.gpus)),
            cpus=tuple(sorted(index for each in roles for index in each.cpus)),
            millicpus=sum(each.millicpus for each in roles),
            memory_mib=sum(each.memory_mib for each in roles),
            devices=tuple(index for each in roles for index in each.devices),
            roles=tuple(roles),
        )

    @property
    def parts(self) -> Parts:
        """What it is charged for, in thousandths of a GPU or of a CPU."""
        return len(self.gpus or self.cpus) * self.gpu_part

    def as_role(self, name: str) -> RolePart:
        return RolePart(name, self.gpus, self.cpus, self.millicpus, self.memory_mib, self.devices)


def parts_of_run(members: Sequence[Member]) -> Parts:
    """The thousandths of GPUs that they have or, if none has a GPU, of CPUs."""
    with_gpus = [member for member in members if member.gpus]
    return sum([member.parts for member in with_gpus or members])


def hosts_of_role(members: Iterable[Member], role: str) -> tuple[str, ...]:
    return tuple(m.host for m in members if any(each.role == role for each in m.roles))


class Rendezvous(Frozen, frozen=True):
    """Where a run's processes find one another: its first host, and a port of its own."""

    address: str
    port: int
    roles: tuple[RoleHosts, ...] = ()
    endpoints: tuple[Endpoint, ...] = ()

    @property
    def ports(self) -> set[int]:
        return {self.port, *(r.port for r in self.roles), *(e.port for e in self.endpoints)}


class Milestones(Frozen, frozen=True):
    """What one host's part of a run has reached while it goes on. Nothing here is taken back."""

    listening: tuple[str, ...] = ()  # the endpoints that take connections
    leader_succeeded: bool = False  # The leader has exited with 0 here, and other roles still run.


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


class HostExit(Frozen, frozen=True):
    """How one host's part of a run ended. `detail` is in its agent's words."""

    host: str
    ending: Ending
    exit_code: int | None = None
    detail: str = ""
    stalled: bool = False


class Why(Frozen, frozen=True):
    """The main reason for a job's state. `sooner` lists changes that would start it earlier."""

    reason: str
    start_by: float | None = None
    place_in_line: int | None = None
    sooner: tuple[str, ...] = ()
