"""Requests and responses about secrets. No response ever holds a value."""

from tenure.schemas.frozen import Frozen


class SecretRequest(Frozen, frozen=True, forbid_unknown_fields=True):
    """A new value for a secret of the caller's or, with `budget`, of that budget's."""

    name: str
    value: str
    budget: str | None = None


class SecretView(Frozen, frozen=True):
    """A secret of a budget or, with none, of the caller. `time` is when it was last set."""

    name: str
    budget: str | None
    set_by: str
    time: float


class SecretChange(Frozen, frozen=True):
    """`jobs` counts the waiting jobs that setting the secret released, or that removing it held."""

    name: str
    budget: str | None
    jobs: int
