"""Decisions: what the scheduler answers. They alone change the cluster, and each says why."""

from enum import StrEnum

from msgspec.structs import replace

from tenure.schemas.config import Config
from tenure.schemas.frozen import Frozen, Tagged
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Ending, JobRequest, JobState, Member, Outcome
from tenure.schemas.units import Millis


class Admit(Tagged, frozen=True):
    """A job gets its id and its terms, and joins the queue. `debug`: it may use the debug lane."""

    job: int
    request: JobRequest
    budget: str
    min_runtime: Millis
    grace: Millis
    reason: str
    debug: bool = False


class Refusal(StrEnum):
    """Why an event changed nothing."""

    INVALID = "invalid"
    UNKNOWN = "unknown"  # no such job or host
    REPEATED = "repeated"  # what it asks for is so already
    CONFLICT = "conflict"
    UNREADABLE = "unreadable"


class Refuse(Tagged, frozen=True):
    """An event changes nothing. For a repeated submission, `job` is the job that it made before."""

    refusal: Refusal
    reason: str
    job: int | None = None
    user: str | None = None
    key: str | None = None


class Reserve(Tagged, frozen=True):
    """A waiting job is promised these GPUs, and a start by this time."""

    job: int
    members: tuple[Member, ...]
    start_by: Millis
    reason: str


class Unreserve(Tagged, frozen=True):
    """A promise ends without a start, for a fault or a person's change."""

    job: int
    reason: str


class Place(Tagged, frozen=True):
    """A run starts on all of its members at once. Their order gives their ranks."""

    job: int
    run: int
    members: tuple[Member, ...]
    min_runtime: Millis
    grace: Millis
    reason: str


class Preempt(Tagged, frozen=True):
    """An unprotected run is told to leave: for a job with a reservation, or else for its host."""

    job: int
    run: int
    hosts: tuple[str, ...]
    for_job: int | None
    reason: str


class Stop(Tagged, frozen=True):
    """A run is told to leave, protected or not, and is to end with this outcome."""

    job: int
    run: int
    hosts: tuple[str, ...]
    outcome: Outcome
    reason: str


class Leave(Tagged, frozen=True):
    """One member of a gang is gone. Its GPUs stay held until all are."""

    job: int
    run: int
    host: str
    ending: Ending
    exit_code: int | None
    reason: str


class Release(Tagged, frozen=True):
    """A run is over and its GPUs are free. A requeue, defer or finish follows in the same step."""

    job: int
    run: int
    outcome: Outcome
    exit_code: int | None
    reason: str


class Requeue(Tagged, frozen=True):
    """A job joins the queue again, as if it had waited since this time."""

    job: int
    since: Millis
    reason: str


class Defer(Tagged, frozen=True):
    """A job that failed to launch stays out of the queue until this time."""

    job: int
    until: Millis
    reason: str


class Finish(Tagged, frozen=True):
    """A job ends for good."""

    job: int
    state: JobState
    exit_code: int | None
    reason: str


class AddHost(Tagged, frozen=True):
    """A host is new, changed or back."""

    host: HostSpec
    reason: str


class LoseHost(Tagged, frozen=True):
    """A host takes no runs until it joins again."""

    host: str
    reason: str


class Drain(Tagged, frozen=True):
    """A host takes no new run, and loses each run as its protection ends."""

    host: str
    reason: str


class Undrain(Tagged, frozen=True):
    """A drained host takes runs again."""

    host: str
    reason: str


class Configure(Tagged, frozen=True):
    """The budget tree and the policy are replaced."""

    config: Config
    reason: str


AboutRun = Place | Preempt | Stop | Leave | Release
AboutJob = Admit | Reserve | Unreserve | AboutRun | Requeue | Defer | Finish
AboutHost = AddHost | LoseHost | Drain | Undrain
Decision = AboutJob | AboutHost | Configure | Refuse


class Published(Frozen, frozen=True):
    """A decision as others may see it. `step` and `index` order and identify it."""

    step: int
    index: int
    time: Millis
    decision: Decision


def without_command(decision: Decision) -> Decision:
    if isinstance(decision, Admit):
        return replace(decision, request=replace(decision.request, command=None))
    return decision
