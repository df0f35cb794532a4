"""Decisions about a job, from its admission to its end."""

from tenure.schemas import causes as c
from tenure.schemas.decisions.base import Explained
from tenure.schemas.decisions.runs import AboutRun
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.jobs import After, JobRequest, JobState, Member
from tenure.schemas.units import WHOLE, Millis, Parts


class Admit(Explained, frozen=True):
    """A job gets its id and its terms. An array's tasks get the ids from `job` on.

    `debug`: it may use the debug lane. `pools` are those that could run it, in order of choice.
    `gpu_part` is the most of each GPU that it could be given. `account` is its owner's Unix
    account, and is given only if some hosts do not run that account's jobs.
    """

    job: int
    request: JobRequest
    budget: str
    min_runtime: Millis
    grace: Millis
    why: c.Admitted | c.Text
    debug: bool = False
    pools: tuple[str, ...] = (DEFAULT_POOL,)
    gpu_part: Parts = WHOLE
    account: str = ""


class Amend(Explained, frozen=True):
    """A waiting job gets new terms, and counts as having waited since `since`.

    It keeps its command, array and dependencies, which `terms` leaves out.
    """

    job: int
    terms: Admit
    since: Millis
    why: c.JobCause


class LetIn(Explained, frozen=True):
    """`count` jobs from this one on, which waited for other jobs or a time, join the queue."""

    job: int
    count: int
    why: c.NextInArray | c.DependenciesMet | c.TimeToBegin | c.Text


class ChangeWait(Explained, frozen=True):
    """`count` jobs from this one on get other dependencies, time to begin, and array limit.

    With `recalls`, those that have never started leave the queue, until they are let in again.
    """

    job: int
    count: int
    after: tuple[After, ...]
    begin: Millis | None
    array_limit: int
    recalls: bool
    why: c.Requested | c.Text


class Reserve(Explained, frozen=True):
    """A waiting job is promised these GPUs, and a start by this time.

    Every run that holds one of the GPUs whole will be preempted. `victims` are further runs that
    will be, for their memory, CPUs or parts of GPUs, and `cap_victims` for their room under a cap.
    `grounds` say why the job may preempt each budgeted run.
    """

    job: int
    members: tuple[Member, ...]
    start_by: Millis
    why: c.StartCause
    victims: tuple[int, ...] = ()
    cap_victims: tuple[int, ...] = ()
    grounds: tuple[c.GroundFor, ...] = ()


class Unreserve(Explained, frozen=True):
    """A reservation ends without a start, because of a fault or a person's change."""

    job: int
    why: c.ReservationEnded | c.Text


class Requeue(Explained, frozen=True):
    """A job joins the queue again, as if it had waited since this time.

    For a while it is not placed on the hosts in `avoid`, where it has failed.
    """

    job: int
    since: Millis
    why: c.JobCause
    avoid: tuple[str, ...] = ()


class Defer(Explained, frozen=True):
    """A job stays out of the queue until this time: it failed, or a lease must end."""

    job: int
    until: Millis
    why: c.JobCause
    avoid: tuple[str, ...] = ()  # as in `Requeue`


class Hold(Explained, frozen=True):
    """A job stays out of the queue until it is released. With no `by`, the scheduler holds it."""

    job: int
    why: c.HeldBy | c.HeldForSickHosts | c.HeldForLostWork | c.HeldForSecret | c.Text
    by: str = ""


class DropImage(Explained, frozen=True):
    """A suspended job gives up its image, with the work in it, and will start afresh."""

    job: int
    work_lost: Millis
    why: c.ImageExpired | c.NoHostCanRestore | c.Text


class Finish(Explained, frozen=True):
    """A job ends for good."""

    job: int
    state: JobState
    exit_code: int | None
    why: c.JobCause


_Terms = Admit | Amend | LetIn | ChangeWait
AboutWaiting = _Terms | Reserve | Unreserve | Requeue | Defer | Hold | DropImage
AboutJob = AboutWaiting | AboutRun | Finish


def jobs_of(decision: AboutJob) -> range:
    if isinstance(decision, Admit):
        return range(decision.job, decision.job + decision.request.size)
    count = decision.count if isinstance(decision, LetIn | ChangeWait) else 1
    return range(decision.job, decision.job + count)
