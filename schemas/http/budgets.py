"""What the HTTP API takes and gives about budgets' changes and people. Times are in seconds."""

from tenure.schemas.config.changes import Verb
from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.budget_views import CapsRequest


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
