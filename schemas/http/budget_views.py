from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.frozen import Frozen
from tenure.schemas.usage import PastUse

MAX_SEEDED_USES = 8  # in one request, which at its longest still fits one event


MAX_SEEDED_HOURS = 90 * 24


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
