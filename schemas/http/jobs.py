"""What the HTTP API takes and gives, as JSON. Times and durations here are in seconds."""

from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import After, JobState, Outcome
from tenure.schemas.needs import Packing

MAX_BATCH_JOBS = 1000
MAX_PAGE_JOBS = 10_000


class Terms(Frozen, frozen=True, forbid_unknown_fields=True, kw_only=True, omit_defaults=True):
    """What a job asks for, and may change while it waits. A null is the default, or no change.

    `gpus` counts them all, or is a fraction of one. `gpu_part` and `gpu_memory` are of each GPU;
    `cpus`, `memory` and `devices` are on each host. A size is like `10G`, and a device like
    `fpga:2,model=u250`. `pools` are in order of choice.
    """

    gpus: float | None = None
    gpu_part: float | None = None
    gpu_memory: str | None = None
    cpus: float | None = None
    memory: str | None = None
    hosts: int | None = None
    gpu_models: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None
    devices: tuple[str, ...] | None = None
    within: str | None = None
    host_packing: Packing | None = None
    gpu_packing: Packing | None = None
    pools: tuple[str, ...] | None = None
    budget: str | None = None
    min_runtime: float | None = None
    grace: float | None = None
    time_limit: float | None = None
    requeue: bool | None = None
    retries: int | None = None
    priority: int | None = None
    name: str | None = None
    comment: str | None = None


class Submission(Terms, frozen=True):
    """A job to run as the token's user. Only an administrator may name another `user`.

    An `array` is like `0-9,15%2`. In `after_*` an array's id stands for all its tasks, and
    `"12_3"` for one.
    """

    command: tuple[str, ...]
    folder: str
    environment: dict[str, str] | None = None
    key: str | None = None
    user: str | None = None
    lease: bool = False
    array: str | None = None
    after_ok: tuple[int | str, ...] = ()
    after_any: tuple[int | str, ...] = ()
    after_not_ok: tuple[int | str, ...] = ()
    hold: bool = False
    stop_signal: str = "TERM"
    warn_before: float | None = None
    per_gpu: bool = False
    first_host_only: bool = False
    output: str = ""
    errors: str = ""
    image: str = ""
    runtime: str = ""
    mounts: tuple[str, ...] = ()
    webhook: str | None = None
    shell: str | None = None
    slurm: str = ""
    umask: int | None = None


class WaitsFor(StrEnum):
    """What keeps a job out of the queue, besides a hold."""

    JOBS = "jobs"
    ARRAY_LIMIT = "array_limit"


class NeedsView(Frozen, frozen=True):
    """What a job asked for, as `Terms` names it. A 0 is the default."""

    gpu_part: float = 1
    gpu_memory_mib: int = 0
    cpus: float = 0
    memory_mib: int = 0
    hosts: int = 0
    gpu_models: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    within: str = ""
    host_packing: Packing | None = None
    gpu_packing: Packing | None = None


class OptionsView(Frozen, frozen=True):
    """What a job runs and how, as `Submission` names it."""

    command: tuple[str, ...]
    folder: str
    stop_signal: str
    warn_before: float | None
    per_gpu: bool
    first_host_only: bool
    output: str
    errors: str
    image: str
    runtime: str
    mounts: tuple[str, ...]
    webhook: str | None
    shell: str | None
    slurm: str


class JobSummary(Frozen, frozen=True):
    """What everyone may know of a job. `run` counts its runs so far, and `hosts` has it now.

    `started`, `last_hosts`, and the `cpus` and `memory_mib` granted on each, are of its last run.
    One that stands for several tasks of an array has their `indices`, and counts them by state in
    `tasks`. `held_by` is empty if the scheduler holds it. `options` are for its owner.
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
    outcome: Outcome | None  # how its last run ended or, if it goes on, was told to

    @property
    def reference(self) -> str:
        """What names just this in a call. The id of an array's first task names the whole array."""
        return str(self.id) if self.array_index is None else f"{self.array}_{self.array_index}"


class RunView(Frozen, frozen=True):
    """One attempt at a job. `notice` is when it was told to stop.

    It had `gpu_part` of each GPU, and `cpus` and `memory_mib` on each host, or else more.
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


class JobView(JobSummary, frozen=True):
    """A job with its runs. `command` and `folder` are null for those who may not see them.

    A whole array has no runs of its own, and has succeeded if all its tasks have.
    """

    grace: float
    key: str | None
    runs: tuple[RunView, ...]
    command: tuple[str, ...] | None
    folder: str | None
    lease: bool


class Changed(Frozen, frozen=True):
    """A job with its new terms, and what they cost it or, in an array, any of its tasks."""

    job: JobView
    lost_age: bool
    lost_promise: bool


class BatchResult(Frozen, frozen=True):
    """What became of one submission of a batch: a job, or else why there is none."""

    job: JobSummary | None = None
    error: str | None = None
