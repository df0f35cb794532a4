"""What the HTTP API takes and gives about budgets' changes and people. Times are in seconds."""

from tenure.schemas.config.changes import Verb
from tenure.schemas.config.cluster import QueueOrder
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.hosts import CapsRequest
from tenure.schemas.http.people import Role, TokenView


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


class PersonView(Frozen, frozen=True):
    """Each budget stands for its subtree. `default` takes their jobs that name none."""

    name: str
    account: str
    budgets: tuple[str, ...]
    manages: tuple[str, ...]
    default: str | None


class Me(PersonView, frozen=True):
    """The caller, and what they may do.

    `may` gives each action's reach: all, subtree or own. They may create, reweight, cap, move and
    close the budgets in `may_change`, and set the purpose, order and members of those in
    `may_manage`, and create budgets inside them.
    """

    role: Role
    token: int
    expires: float | None
    may: dict[str, str]
    may_submit_to: tuple[str, ...]
    may_manage: tuple[str, ...]
    may_change: tuple[str, ...]


class PersonEntry(Frozen, frozen=True, forbid_unknown_fields=True):
    """Someone to bring in. An empty `account` or `default` leaves what is known."""

    name: str
    account: str = ""
    budgets: tuple[str, ...] = ()
    manages: tuple[str, ...] = ()
    default: str = ""


class PeopleRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """All are brought in, or none. Budgets are added to a person's own, unless they `replace` them.

    With `tokens`, each who has none gets one, which lasts `lifetime` seconds or for ever.
    """

    people: tuple[PersonEntry, ...]
    replace: bool = False
    tokens: bool = False
    lifetime: float | None = None
    dry_run: bool = False
    reason: str = ""


class PeopleResult(Frozen, frozen=True):
    """`tokenless` had no token before. `tokens` are the new ones, with their secrets."""

    added: tuple[PersonView, ...]
    changed: tuple[PersonView, ...]
    unchanged: tuple[str, ...]
    tokenless: tuple[str, ...]
    tokens: tuple[TokenView, ...] = ()
    notes: tuple[str, ...] = ()


class Departure(Frozen, frozen=True):
    """What went with someone who left, and the jobs that stay."""

    name: str
    tokens_revoked: int
    jobs_cancelled: int
    jobs_kept: int
    shells_deleted: tuple[str, ...]
    notes: tuple[str, ...]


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
