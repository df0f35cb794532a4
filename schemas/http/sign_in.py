"""What the API takes and gives when a person signs in at the site's OpenID Connect provider."""

from tenure.schemas.frozen import Frozen
from tenure.schemas.http.people import Role


class SignInStart(Frozen, frozen=True):
    """The person opens `url` in any browser. The provider then gives a code, with this `state`.

    The code is of use only with the `verifier`, which the caller keeps to itself until then.
    """

    url: str
    state: str
    verifier: str


class SignInCode(Frozen, frozen=True, forbid_unknown_fields=True):
    """Ends a sign-in. `role` chooses among those that the person has."""

    code: str
    verifier: str
    role: Role | None = None
