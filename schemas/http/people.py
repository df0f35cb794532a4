"""What the HTTP API takes and gives when a browser signs in."""

from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import MINUTE

LINK_LIFETIME = 15 * MINUTE


class Link(Frozen, frozen=True):
    """Signs a browser in as `user`, once. It goes after the #, which browsers never send."""

    user: str
    code: str

    def at(self, url: str) -> str:
        return f"{url}/#sign-in={self.code}"


class SignInRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """A token, or the code of a link."""

    secret: str


class SessionProof(Frozen, frozen=True):
    """The half of a session that is not its cookie."""

    proof: str


class Role(StrEnum):
    ADMIN = "admin"
    MANAGER = "manager"
    RESEARCHER = "researcher"
    OPERATOR = "operator"
    AUDITOR = "auditor"
    AGENT = "agent"


class TokenRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """Who a new token is for, and for how many seconds. An agent's `user` is its host.

    The person joins `budgets`, of which the first becomes their default. A manager manages them.
    """

    user: str
    role: Role = Role.RESEARCHER
    budgets: tuple[str, ...] = ()
    lifetime: float | None = None


class TokenView(Frozen, frozen=True):
    """A token. `secret` is given once, when it is made. A run's own is for one `job` alone.

    `budgets` and `manages` are its person's, as of now. Whoever manages any is a manager.
    """

    id: int
    user: str
    role: Role
    budgets: tuple[str, ...]
    created: float
    secret: str | None = None
    job: int | None = None
    manages: tuple[str, ...] = ()
    expires: float | None = None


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
