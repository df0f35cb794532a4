"""Decisions that record what happened to tokens. The tokens themselves are in the store."""

from tenure.schemas import causes as c
from tenure.schemas.decisions.base import Explained
from tenure.schemas.units import Millis


class MakeToken(Explained, frozen=True):
    """A token was made at `at`. `user` is its owner: a person or, for an agent, a host."""

    token: int
    user: str
    role: str
    at: Millis
    expires: Millis | None
    why: c.TokenCause


class RevokeToken(Explained, frozen=True):
    """A token was revoked at `at`."""

    token: int
    user: str
    role: str
    at: Millis
    why: c.TokenCause


AboutToken = MakeToken | RevokeToken
