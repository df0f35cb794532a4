"""What the HTTP API says of hosts, pools and budgets. Times and durations are in seconds."""

from msgspec import field

from tenure.schemas.config.cluster import JobSettings, QueueOrder
from tenure.schemas.config.health import Condition
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Device, HostState
from tenure.schemas.jobs import Command
from tenure.schemas.units import MiB
from tenure.schemas.usage import PastUse

MAX_SEEDED_USES = 8  # in one request, which at its longest still fits one event
MAX_SEEDED_HOURS = 90 * 24


class HostView(Frozen, frozen=True):
    """A host. While it drains or has maintenance ahead, `empty_by` is when its last run is gone.

    `condition` is what its checks say. `avoided_gpus` are busy outside any run, and so not free.
    `shared_gpus` gives the part in use of each GPU that is shared. A memory of 0 is unknown.
    """

    name: str
    state: HostState
    gpus: int
    free_gpus: int
    gpu_model: str
    cpus: int
    jobs: tuple[int, ...]
    reason: str
    empty_by: float | None
    condition: Condition
    avoided_gpus: tuple[int, ...]
    maintenance_empty_by: float | None
    maintenance_until: float | None
    pool: str
    tier: str | None
    labels: tuple[str, ...]
    memory_mib: MiB
    gpu_memory_mib: MiB
    cpus_held: float
    memory_held_mib: MiB
    shared_gpus: dict[int, float]
    devices: tuple[Device, ...]
    devices_held: tuple[int, ...]
    isolation: str
    cpus_aside: int  # for jobs with no GPU


class NoticeView(Frozen, frozen=True):
    """A host that its provider takes back at `until`, and the jobs that must leave it.

    `until` is null if the host is gone already.
    """

    host: str
    until: float | None
    jobs: tuple[int, ...]


class TierView(Frozen, frozen=True):
    """`hosts` have joined, and `coming` have been asked for. `price` is for a host and an hour."""

    name: str
    price: float
    min_hosts: int
    max_hosts: int
    hosts: tuple[str, ...]
    coming: tuple[str, ...]
    being_given_back: tuple[str, ...]
    paused_until: float | None
    pause_reason: str


class PoolView(Frozen, frozen=True):
    """`gpus` and `cpus` are those of its ready hosts. `spent` is over the last `spending_period`.

    A job that accepts several pools waits in each of them.
    """

    name: str
    by_request: bool
    hosts: int
    ready_hosts: int
    gpus: int
    gpus_held: float
    cpus: int
    cpus_held: float
    jobs_running: int
    jobs_queued: int
    tiers: tuple[TierView, ...]
    spent: float
    spending_cap: float | None
    spending_period: float
    max_min_runtime: float


class CapsRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """All of a budget's caps. A null is no cap, and a null `period` is 30 days."""

    max_gpus: int | None = None
    max_queued: int | None = None
    max_gpu_hours: int | None = None
    period: float | None = None


class CapsView(Frozen, frozen=True):
    """A budget's caps, which hold over all pools, each beside its use. A null is no cap."""

    max_gpus: int | None
    gpus: float
    max_queued: int | None
    queued: int
    max_gpu_hours: int | None
    gpu_hours: float | None
    period: float


class BudgetView(Frozen, frozen=True):
    """A budget over the window. `standing` is null while nothing is due to it.

    `unit` is what the figures count: "gpu", or "cpu" in a pool that has no GPUs. A weight that is
    for a time has `weight_until`, when the `lasting_weight` comes back.
    """

    name: str
    weight: float
    share: float
    used_gpu_seconds: float
    due_gpu_seconds: float
    gpus_held: float
    standing: float | None
    jobs_queued: int
    jobs_running: int
    unit: str = "gpu"
    order: QueueOrder = QueueOrder.TURNS
    caps: CapsView | None = None
    purpose: str = ""
    closed: bool = False
    lasting_weight: float | None = None
    weight_until: float | None = None
    lasting_caps: CapsRequest | None = None


class SeedRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """What was used before this cluster. `pool` is needed if several have GPUs."""

    uses: tuple[PastUse, ...]
    pool: str | None = None


class SeedResult(Frozen, frozen=True):
    """Each a budget and a user. Those `skipped` had usage already, seeded or real."""

    pool: str
    seeded: tuple[tuple[str, str], ...]
    skipped: tuple[tuple[str, str], ...]


class Launch(Frozen, frozen=True):
    """What an agent needs to start a job. With no `environment`, it provides a plain one.

    `user` is the account of the job's owner.
    """

    user: str
    command: Command
    environment: dict[str, str] | None
    name: str = ""
    budget: str = ""
    time_limit: float | None = None
    array: int | None = None
    array_index: int | None = None
    site: JobSettings = JobSettings()
    access: dict[str, str] = field(default_factory=dict)  # the run's credential, as variables
    min_free_disk_mib: int = 0  # which its output is to leave on the host
