"""What the API takes and gives about people, their tokens, and signing in from a browser."""

from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import MINUTE

LINK_LIFETIME = 15 * MINUTE


class Role(StrEnum):
    ADMIN = "admin"
    MANAGER = "manager"
    RESEARCHER = "researcher"
    OPERATOR = "operator"
    AUDITOR = "auditor"
    AGENT = "agent"
    JOIN = "join"  # It can only give a new host an agent's token of its own.

    @property
    def is_for_hosts(self) -> bool:
        return self in (Role.AGENT, Role.JOIN)


class TokenRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """Who a new token is for, and for how many seconds. An agent's `user` is its host's name.

    The person joins `budgets`, and the first becomes their default. If the role is manager, they
    manage those budgets. A `renewable` token's lifetime counts from its last use.
    """

    user: str
    role: Role = Role.RESEARCHER
    budgets: tuple[str, ...] = ()
    lifetime: float | None = None
    renewable: bool = False


class TokenView(Frozen, frozen=True):
    """A token. `secret` is given only when it is made. A run's token is for its `job` alone.

    `budgets` and `manages` are those that its owner has now. Anyone who manages a budget is a
    manager. `made_by` and `revoked_by` are empty where no person did it. Each use extends a
    token to `renews_for` seconds later. `expires` is never later than the site's provider vouches
    for the owner, and moves on as it does.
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
    made_by: str = ""
    note: str = ""  # on how it was made
    last_used: float | None = None
    revoked: float | None = None
    revoked_by: str = ""
    joined_with: int | None = None  # the join token from which a host's token descends
    rotation_asked: float | None = None
    renews_for: float | None = None
    signed_in: bool = False  # A single sign-on made it.


class PersonView(Frozen, frozen=True):
    """A person. Each budget includes its subtree. Jobs that name no budget go to `default`."""

    name: str
    account: str
    budgets: tuple[str, ...]
    manages: tuple[str, ...]
    default: str | None


class Me(PersonView, frozen=True):
    """The caller, and what they may do.

    `may` gives each action's scope: all, subtree or own. They may create, reweight, cap, move and
    close the budgets in `may_change`. For those in `may_manage`, they may set the purpose, order
    and members, and create budgets inside.
    """

    role: Role
    token: int
    expires: float | None
    may: dict[str, str]
    may_submit_to: tuple[str, ...]
    may_manage: tuple[str, ...]
    may_change: tuple[str, ...]


class PersonEntry(Frozen, frozen=True, forbid_unknown_fields=True):
    """A person to add or update. An empty `account` or `default` keeps the current value."""

    name: str
    account: str = ""
    budgets: tuple[str, ...] = ()
    manages: tuple[str, ...] = ()
    default: str = ""


class PeopleRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """Adds or updates all of these people, or none.

    The budgets are added to those that a person has, unless `replace` is set. With `tokens`,
    everyone who has no token gets one, which lasts `lifetime` seconds or for ever. If it is
    `renewable`, that counts from its last use.
    """

    people: tuple[PersonEntry, ...]
    replace: bool = False
    tokens: bool = False
    lifetime: float | None = None
    dry_run: bool = False
    reason: str = ""
    renewable: bool = False


class PeopleResult(Frozen, frozen=True):
    """`tokenless` had no token before. `tokens` are the new ones, with their secrets."""

    added: tuple[PersonView, ...]
    changed: tuple[PersonView, ...]
    unchanged: tuple[str, ...]
    tokenless: tuple[str, ...]
    tokens: tuple[TokenView, ...] = ()
    notes: tuple[str, ...] = ()


class Departure(Frozen, frozen=True):
    """What was removed along with a person, and how many of their jobs were kept."""

    name: str
    tokens_revoked: int
    jobs_cancelled: int
    jobs_kept: int
    shells_deleted: tuple[str, ...]
    notes: tuple[str, ...]


class Link(Frozen, frozen=True):
    """Signs a browser in as `user`, once.

    The code goes after the # of the URL, since browsers never send that part to a server.
    """

    user: str
    code: str

    def at(self, url: str) -> str:
        return f"{url}/#sign-in={self.code}"


class SignInRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """`secret` is a token, or the code of a link."""

    secret: str


class SessionProof(Frozen, frozen=True):
    """What a browser must send in a header with its session's cookie."""

    proof: str
