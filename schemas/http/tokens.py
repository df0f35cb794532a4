"""The form of a token's secret, and how a host gets a token of its own."""

import hashlib
import secrets
from typing import Annotated

from msgspec import Meta

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY

PREFIX = "tenure_"  # so that secret scanners can recognize a token
JOIN_PREFIX = "tenure_join."
SECRET_BYTES = 32

JOIN_USER = "new-hosts"  # the `user` that the command line and the client give a join token
JOIN_LIFETIME = DAY  # unless its maker gives another
# On each response to a host's token that an administrator has asked to have replaced.
ROTATE_HEADER = "tenure-rotate-token"


class TokenClaim(Frozen, frozen=True, forbid_unknown_fields=True):
    """The SHA-256, in hexadecimal, of a secret that an agent has made up and saved."""

    digest: Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]


def new_secret(prefix: str = PREFIX) -> str:
    return prefix + secrets.token_urlsafe(SECRET_BYTES)


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
