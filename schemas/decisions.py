"""Decisions: what the scheduler answers. They alone change the cluster, and each says why."""

from enum import StrEnum

from msgspec.structs import replace

from tenure.schemas.config import Config
from tenure.schemas.delegation import BudgetChange, Person
from tenure.schemas.frozen import Frozen, Tagged
from tenure.schemas.health import Condition
from tenure.schemas.hosts import DEFAULT_POOL, Cause, HostSpec
from tenure.schemas.jobs import Ending, JobRequest, JobState, Member, Outcome, Rendezvous
from tenure.schemas.units import WHOLE, Millis, Parts
from tenure.schemas.usage import PastUse


class Admit(Tagged, frozen=True):
    """A job gets its id and its terms. An array's tasks get the ids from `job` on.

    `debug`: it may use the debug lane. `pools` are those that could run it, in order of choice.
    `gpu_part` is the most of each GPU that it could be given.
    """

    job: int
    request: JobRequest
    budget: str
    min_runtime: Millis
    grace: Millis
    reason: str
    debug: bool = False
    pools: tuple[str, ...] = (DEFAULT_POOL,)
    gpu_part: Parts = WHOLE


class Amend(Tagged, frozen=True):
    """A waiting job gets new terms, but for its command, and has waited since this time."""

    job: int
    terms: Admit
    since: Millis
    reason: str


class LetIn(Tagged, frozen=True):
    """`count` jobs from this one on, which waited for other jobs, join the queue."""

    job: int
    count: int
    reason: str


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
    """A waiting job is promised these GPUs, and a start by this time.

    Whatever holds them whole must go. So must `victims`, for their memory, CPUs or parts of GPUs.
    """

    job: int
    members: tuple[Member, ...]
    start_by: Millis
    reason: str
    victims: tuple[int, ...] = ()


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
    lease_term: Millis | None = None
    rendezvous: Rendezvous | None = None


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
    """A run is over and its GPUs are free. A requeue, defer, hold or finish follows at once."""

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
    """A job stays out of the queue until this time: it failed, or a lease must end."""

    job: int
    until: Millis
    reason: str


class NoteIdle(Tagged, frozen=True):
    """A run's GPUs on one host are idle, or in use again."""

    job: int
    run: int
    host: str
    idle: bool
    reason: str


class Demote(Tagged, frozen=True):
    """An unprotected run is idle on all its hosts. Until it works again, it is the first to go."""

    job: int
    run: int
    reason: str


class Blame(Tagged, frozen=True):
    """A host fell sick early in this run."""

    job: int
    run: int
    host: str
    reason: str


class Hold(Tagged, frozen=True):
    """A job stays out of the queue until it is released. With no `by`, the scheduler holds it."""

    job: int
    reason: str
    by: str = ""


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


class RemoveHost(Tagged, frozen=True):
    """An empty host is no longer part of the cluster."""

    host: str
    reason: str


class Drain(Tagged, frozen=True):
    """A host takes no new run, and loses each run as its protection ends.

    One that is reclaimed loses them at once, and is gone by `until`.
    """

    host: str
    reason: str
    cause: Cause = Cause.OPERATOR
    until: Millis | None = None


class Undrain(Tagged, frozen=True):
    """One cause for draining a host is over, or its planned maintenance is called off."""

    host: str
    reason: str
    cause: Cause = Cause.OPERATOR


class PlanMaintenance(Tagged, frozen=True):
    """A host takes only runs that can be gone by `empty_by`, and is drained from then on."""

    host: str
    empty_by: Millis
    until: Millis | None
    reason: str


class NoteHealth(Tagged, frozen=True):
    """A host's condition has changed. A dead one takes no runs."""

    host: str
    condition: Condition
    reason: str


class Repair(Tagged, frozen=True):
    """An empty host is to run this command, then its checks, and to have answered by `until`."""

    host: str
    number: int
    command: str
    until: Millis
    reason: str


class EndRepair(Tagged, frozen=True):
    """A repair is over, and left the host in this condition."""

    host: str
    condition: Condition
    reason: str


class Condemn(Tagged, frozen=True):
    """A host is broken: nothing more is tried until an operator gives it back."""

    host: str
    reason: str


class AvoidGpus(Tagged, frozen=True):
    """These GPUs of a host, and no others, are given to no new run."""

    host: str
    gpus: tuple[int, ...]
    reason: str


class CallPerson(Tagged, frozen=True):
    """The webhook is to be told of something that only a person can mend."""

    number: int
    host: str | None
    job: int | None
    reason: str


class News(StrEnum):
    STARTED = "started"
    PREEMPTED = "preempted"
    RESTARTING = "restarting"  # again and again
    ENDED = "ended"


class TellOwner(Tagged, frozen=True):
    """A job's own webhook is to be told. It is numbered among the calls."""

    number: int
    job: int
    run: int
    news: News
    reason: str


class EndCall(Tagged, frozen=True):
    """That call has been made, and is not made again."""

    number: int
    reason: str


class Grow(Tagged, frozen=True):
    """A provider is to supply these hosts, at `price` an hour each, to join by `until`."""

    number: int
    pool: str
    tier: str
    hosts: tuple[str, ...]
    price: float
    until: Millis
    reason: str


class Shrink(Tagged, frozen=True):
    """A provider is to take back a host, which has been removed or has never joined."""

    number: int
    pool: str
    tier: str
    host: str
    reason: str


class EndOrder(Tagged, frozen=True):
    """That grow or shrink has been carried out or given up, and is not tried again."""

    number: int
    reason: str


class PauseTier(Tagged, frozen=True):
    """No host is asked of a tier until this time."""

    pool: str
    tier: str
    until: Millis
    reason: str


class SeedUsage(Tagged, frozen=True):
    """Fair share in a pool counts this use, as if it had been made there."""

    pool: str
    uses: tuple[PastUse, ...]
    reason: str


class Configure(Tagged, frozen=True):
    """The lasting configuration is replaced. `file` is what was applied, if that differs."""

    config: Config
    reason: str
    file: Config | None = None


class ChangeBudget(Tagged, frozen=True):
    """One budget changes for good. `reason` is its author's, and the scheduler has no `by`."""

    change: BudgetChange
    by: str
    reason: str


class PlanChange(Tagged, frozen=True):
    """A change is to be made at `start` and, with `until`, to hold only that long."""

    number: int
    change: BudgetChange
    start: Millis
    until: Millis | None
    by: str
    reason: str


class BeginChange(Tagged, frozen=True):
    """A planned change lies over the lasting configuration, until it ends."""

    number: int
    reason: str


class EndChange(Tagged, frozen=True):
    """A planned change has been made, is over, or is called off."""

    number: int
    reason: str


class SetPeople(Tagged, frozen=True):
    """These people are new or changed, and those are removed."""

    people: tuple[Person, ...]
    removed: tuple[str, ...]
    reason: str


AboutRun = Place | Preempt | Stop | Leave | Release | NoteIdle | Demote | Blame
AboutJob = Admit | Amend | LetIn | Reserve | Unreserve | AboutRun | Requeue | Defer | Hold | Finish
AboutCare = NoteHealth | Repair | EndRepair | Condemn | AvoidGpus | PlanMaintenance
AboutHost = AddHost | LoseHost | RemoveHost | Drain | Undrain | AboutCare
AboutTier = Grow | Shrink | EndOrder | PauseTier
AboutCharter = Configure | ChangeBudget | PlanChange | BeginChange | EndChange | SetPeople
Call = CallPerson | TellOwner
Decision = AboutJob | AboutHost | AboutTier | Call | EndCall | SeedUsage | AboutCharter | Refuse


class Published(Frozen, frozen=True):
    """A decision as others may see it. `step` and `index` order and identify it."""

    step: int
    index: int
    time: Millis
    decision: Decision


def jobs_of(decision: AboutJob) -> range:
    if isinstance(decision, Admit):
        return range(decision.job, decision.job + decision.request.size)
    return range(decision.job, decision.job + (decision.count if type(decision) is LetIn else 1))


def host_of(decision: AboutHost) -> str:
    return decision.host.name if isinstance(decision, AddHost) else decision.host


def without_secrets(decision: Decision) -> Decision:
    """A job's command is its owner's."""
    if isinstance(decision, Configure):
        file = decision.file and decision.file.without_secrets()
        return replace(decision, config=decision.config.without_secrets(), file=file)
    if isinstance(decision, Admit):
        return replace(decision, request=replace(decision.request, command=None))
    return decision
