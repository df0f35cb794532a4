"""What the HTTP API takes and gives when a browser signs in."""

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
