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
