from tenure.schemas.config.changes import Verb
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


# MERGED: What the HTTP API takes and gives about budgets' changes and people. Times are in seconds.


class ChangeRequest(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One change to one budget: now or from `start`, for good or until `until`.

    `create` and `set` take the settings, of which a null is left as it is; with a `pool` the weight
    is for that pool alone. `move` takes `to`, the whole new path. `add_people` and `remove_people`
    take `members` and `managers`, and so does `create`.
    """

    verb: Verb
    budget: str
    weight: float | None = None
    pool: str | None = None
    purpose: str | None = None
    order: QueueOrder | None = None
    caps: CapsRequest | None = None
    to: str = ""
    members: tuple[str, ...] = ()
    managers: tuple[str, ...] = ()
    reason: str = ""
    start: float | None = None
    until: float | None = None


class PlannedChange(Frozen, frozen=True):
    """A change that is still to come or, if `in_force`, still to end. `text` says what it does.

    It is `orphaned` if its author could no longer make it.
    """

    number: int
    verb: Verb
    budget: str
    text: str
    by: str
    reason: str
    start: float
    until: float | None
    in_force: bool
    orphaned: bool
    may_call_off: bool


class ChangeResult(Frozen, frozen=True):
    """What was done, in a sentence, and what else its author should know.

    `changed` is false if that was so already. A planned change has a `number`.
    """

    text: str
    changed: bool
    number: int | None = None
    notes: tuple[str, ...] = ()


class PastChange(Frozen, frozen=True):
    """`budget` is its name today, and `text` has the names of then. The scheduler has no `by`."""

    time: float
    budget: str
    text: str
    by: str
    reason: str


class EditView(Frozen, frozen=True):
    """Who last changed a budget, and why."""

    by: str
    reason: str
    time: float


class ConfigView(Frozen, frozen=True):
    """The file as last `applied`, and what managers have made of it. Each is a cluster.toml."""

    applied: str
    lasting: str
    version: int
    edits: dict[str, EditView]


class ApplyRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """`config` replaces the lasting configuration of this `version`. It was merged from `file`.

    Each is the text of a cluster.toml.
    """

    config: str
    file: str
    version: int
    reason: str = ""
