"""What the API says of a class of job that falls behind."""

from tenure.schemas.frozen import Frozen


class Starved(Frozen, frozen=True):
    """Of its `jobs` in the window, the part `balance` was not left waiting."""

    by: str  # "width" or "budget"
    name: str
    jobs: int
    overdue: int
    balance: float | None
    longest_wait: float
    sentence: str
