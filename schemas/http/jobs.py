"""Jobs and their runs as the HTTP API shows them. Times and durations are in seconds."""

from enum import StrEnum

from tenure.schemas.endpoints import address_with_port
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.job_options import NeedsView, OptionsView
from tenure.schemas.jobs import After, Ending, HostExit, JobState, Outcome

MAX_BATCH_JOBS = 1000
MAX_PAGE_JOBS = 10_000


class WaitsFor(StrEnum):
    """What keeps a job out of the queue, besides a hold."""

    JOBS = "jobs"
    TIME = "time"
    ARRAY_LIMIT = "array_limit"


class RoleView(Frozen, frozen=True):
    """What a role asks for. `command` is null for those who may not see it."""

    name: str
    leader: bool
    gpus: int
    needs: NeedsView
    command: tuple[str, ...] | None = None


class GrantView(Frozen, frozen=True):
    """What a run had on one host, for one of its roles or, with no `role`, in all."""

    host: str
    role: str
    gpus: tuple[int, ...]
    cpus: float
    memory_mib: int


class EndpointView(Frozen, frozen=True):
    """Where a job's endpoint is in its present run. It `is_ready` once the job listens there."""

    job: int
    run: int
    name: str
    host: str
    address: str
    port: int
    is_ready: bool

    def __str__(self) -> str:
        return address_with_port(self.address, self.port)


class JobSummary(Frozen, frozen=True):
    """What everyone may know of a job. `run` counts its runs so far, and it is on `hosts` now.

    `started` and `last_hosts` are of its last run, as are the `cpus` and `memory_mib` that it was
    granted on each host. A summary of several tasks of an array has their `indices`, and counts
    them by state in `tasks`. `held_by` is empty if the scheduler holds it. Only its owner sees
    `options`.
    """

    id: int
    name: str
    state: JobState
    user: str
    budget: str
    gpus: int | float
    min_runtime: float
    submitted: float
    run: int
    hosts: tuple[str, ...]
    exit_code: int | None
    reason: str
    start_by: float | None
    started: float | None
    ended: float | None
    time_limit: float | None
    last_hosts: tuple[str, ...]
    cpus: float | None
    memory_mib: int | None
    gpu_count: int
    needs: NeedsView
    pool: str
    pools: tuple[str, ...]
    priority: int
    comment: str
    after: tuple[After, ...]
    retries: int
    held: bool
    held_by: str | None
    waits_for: WaitsFor | None
    warning: str
    array: int | None
    array_index: int | None
    array_limit: int
    indices: str | None
    tasks: dict[JobState, int] | None
    options: OptionsView | None
    requeue: bool
    outcome: Outcome | None  # how its last run ended, or was told to end
    cancelled_by: str | None = None
    out_of_memory: bool = False  # Its last run was killed for lack of memory.
    work_lost: float = 0  # the running time that preemptions and faults have thrown away
    suspended: bool = False  # Its next run goes on from where the last one was stopped.
    stalled: bool = False  # Its last run was killed for passing its stall timeout.
    roles: tuple[RoleView, ...] = ()
    begin: float | None = None
    max_failures: int = 0
    grants: tuple[GrantView, ...] = ()  # of its last run, if it has roles or unlike hosts

    @property
    def reference(self) -> str:
        """The text that names only this job in a call. A first task's id would name its array."""
        return str(self.id) if self.array_index is None else f"{self.array}_{self.array_index}"


class RunView(Frozen, frozen=True):
    """One attempt at a job. `notice` is when it was told to stop.

    It had `gpu_part` of each GPU, and at least `cpus` and `memory_mib` on each host. `work_lost` is
    the running time that its end threw away, with that of the dump that it was given. It was
    `suspended` if it ended in a dump, and `restored` if it went on from one, or is to. `exits` has
    each host on which it has ended.
    """

    run: int
    start: float
    protected_until: float
    notice: float | None
    end: float | None
    outcome: Outcome | None
    exit_code: int | None
    hosts: dict[str, tuple[int, ...]]
    gpu_part: float = 1
    cpus: float = 0
    memory_mib: int = 0
    work_lost: float = 0
    suspended: bool = False
    restored: bool = False
    grants: tuple[GrantView, ...] = ()
    exits: tuple[HostExit, ...] = ()


class JobView(JobSummary, frozen=True, kw_only=True):
    """A job with its runs. `command` and `folder` are null for those who may not see them.

    A whole array has no runs of its own, and has succeeded if all its tasks have.
    """

    grace: float
    key: str | None
    runs: tuple[RunView, ...]
    command: tuple[str, ...] | None
    folder: str | None
    lease: bool
    endpoints: tuple[EndpointView, ...] = ()


class HostFailure(Frozen, frozen=True):
    """One host's part of a failed run. `ended` is by the host's clock.

    `roles` are those that ran there, and `detail` says which of them failed, or that the run was
    killed and why. `last_lines` is empty for those who may not read the job's output.
    """

    host: str
    roles: tuple[str, ...]
    ending: Ending
    exit_code: int | None
    detail: str
    ended: float | None
    failed_first: bool
    last_lines: tuple[str, ...]


class Failure(Frozen, frozen=True):
    """A failed run, with the hosts that failed first at the front. `job` is like `12` or `12_3`."""

    job: str
    run: int
    hosts: tuple[HostFailure, ...]


class Changed(Frozen, frozen=True):
    """A job after a change, and whether it, or any task of an array, lost its age or promise.

    `extended` counts the runs that were lengthened. `refusals` says why, for each running task of
    an array that stays as it was.
    """

    job: JobView
    lost_age: bool
    lost_promise: bool
    extended: int = 0
    refusals: tuple[str, ...] = ()


class BatchResult(Frozen, frozen=True):
    """What became of one submission of a batch: a job, or else why there is none."""

    job: JobSummary | None = None
    error: str | None = None
