"""What the API takes and gives about budgets, changes to them, and the whole configuration."""

from tenure.schemas.config.changes import Verb
from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.frozen import Frozen
from tenure.schemas.usage import PastUse

MAX_SEEDED_USES = 8  # in one request, so that the longest still fits in one event
MAX_SEEDED_HOURS = 90 * 24


class CapsRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """All of a budget's caps. A null is no cap, and a null `period` is 30 days."""

    max_gpus: int | None = None
    max_queued: int | None = None
    max_gpu_hours: int | None = None
    period: float | None = None


class CapsView(Frozen, frozen=True):
    """A budget's caps, each followed by its use. They apply across all pools. A null is no cap."""

    max_gpus: int | None
    gpus: float
    max_queued: int | None
    queued: int
    max_gpu_hours: int | None
    gpu_hours: float | None
    period: float


class BudgetView(Frozen, frozen=True):
    """A budget's share and use over the window. `standing` is null while nothing is due to it.

    `unit` is what the figures count: "gpu", or "cpu" in a pool that has no GPUs. A temporary weight
    lasts until `weight_until`, and then `lasting_weight` applies again. The standing also counts
    `stranded_gpu_seconds`: GPUs that its runs did not hold, but kept waiting jobs from using.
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
    stranded_gpu_seconds: float = 0.0


class SeedRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """Use from before this cluster existed. `pool` is needed if several pools have GPUs."""

    uses: tuple[PastUse, ...]
    pool: str | None = None


class SeedResult(Frozen, frozen=True):
    """Pairs of a budget and a user. Those `skipped` had usage already, whether seeded or real."""

    pool: str
    seeded: tuple[tuple[str, str], ...]
    skipped: tuple[tuple[str, str], ...]


class ChangeRequest(Frozen, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One change to one budget, from now or from `start`, and for good or until `until`.

    `create` and `set` take the settings, and a null leaves one as it is. With a `pool`, the weight
    is for that pool alone. `move` takes `to`, the whole new path. `create`, `add_people` and
    `remove_people` take `members` and `managers`.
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
    """A change that has yet to start or, if it is `in_force`, to end. `text` says what it does.

    It is `orphaned` if its author no longer has the right to make it.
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
    """What was done, in a sentence, and `notes` for the change's author.

    `changed` is false if the budget was like that already. A planned change has a `number`.
    """

    text: str
    changed: bool
    number: int | None = None
    notes: tuple[str, ...] = ()


class PastChange(Frozen, frozen=True):
    """A change that was made. `by` is empty if the scheduler made it.

    `budget` is the budget's current name, while `text` uses the names of that time. It is
    empty for a pool's prices. `was` has the values that the change replaced, if any.
    """

    time: float
    budget: str
    text: str
    by: str
    reason: str
    was: str = ""


class EditView(Frozen, frozen=True):
    """Who last changed a budget, and why."""

    by: str
    reason: str
    time: float


class ConfigView(Frozen, frozen=True):
    """The file as it was last `applied`, and the `lasting` configuration with managers' changes.

    Each is the text of a cluster.toml.
    """

    applied: str
    lasting: str
    version: int
    edits: dict[str, EditView]


class ApplyRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """Replaces the lasting configuration with `config`, provided that it is still at `version`.

    `config` is `file` merged with managers' changes. Each is the text of a cluster.toml.
    """

    config: str
    file: str
    version: int
    reason: str = ""
