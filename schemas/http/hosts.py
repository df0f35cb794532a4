"""What the API reports of hosts, pools and tiers."""

from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Condition, Device, HostState
from tenure.schemas.units import MiB


class HostView(Frozen, frozen=True):
    """A host. While it drains or has maintenance ahead, `empty_by` is when its last run will end.

    `condition` is the result of its checks. `avoided_gpus` are kept busy by a process outside any
    run, and so are not free. `shared_gpus` gives, for each shared GPU, the fraction that is in use.
    A memory of 0 is unknown. A run that is suspended here can be restored on any host with the same
    `suspend_kind`. `suspend_fault` says why it suspends nothing, or no run with GPUs.

    `last_heard` is the time of its last heartbeat, or null if none came since this API started. It
    `is_silent` once it has missed three.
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
    suspend_kind: str = ""
    suspend_fault: str = ""
    last_heard: float | None = None
    is_silent: bool = False


class NoticeView(Frozen, frozen=True):
    """A host that its provider takes back at `until`, and the jobs that must leave it.

    `until` is null if the host is gone already.
    """

    host: str
    until: float | None
    jobs: tuple[int, ...]


class TierView(Frozen, frozen=True):
    """A tier. Its `hosts` have joined, and those `coming` have been ordered.

    `price` is for one host for one hour.
    """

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
    """A pool. `gpus` and `cpus` count its ready hosts. `spent` covers the last `spending_period`.

    A job that accepts several pools counts as queued in each of them. `max_min_runtime` and
    `grace` are the most that a job can have here.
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
    grace: float
    gpu_hour_price: float = 0
    cpu_hour_price: float = 0
