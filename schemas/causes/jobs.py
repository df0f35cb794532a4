"""Why a job is admitted, stopped, queued again, held or finished."""

from tenure.schemas.causes.base import C, DecisionCause, Requested, with_detail
from tenure.schemas.causes.hangs import QuietCause, Stalled
from tenure.schemas.causes.hosts import OnHost
from tenure.schemas.causes.lost_work import WorkCause
from tenure.schemas.causes.runs import Exited
from tenure.schemas.causes.scheduling import (
    HeldBy,
    HeldForSecret,
    Preempted,
    ReservationEnded,
    StartCause,
)
from tenure.schemas.jobs import Awaited
from tenure.schemas.units import Millis, format_duration

AWAITED_VERBS = {
    Awaited.OK: "succeed",
    Awaited.ANY: "end",
    Awaited.NOT_OK: "fail",
    Awaited.START: "start",
}


class Admitted(DecisionCause, frozen=True):
    """With a `time_limit`, its minimum runtime was longer than that and has been cut to it.

    `capped_by` is a budget whose cap leaves too little to protect the job up to its time limit.
    """

    is_held: bool = False
    time_limit: Millis | None = None
    capped_by: str = ""

    def __str__(self) -> str:
        words = "held by its owner" if self.is_held else "admitted"
        if self.capped_by:
            cap = f"{self.capped_by}'s cap"
            return f"{words}, but {cap} leaves too little to protect it up to its time limit"
        if self.time_limit is None:
            return words
        limit = format_duration(self.time_limit)
        return f"{words}, with its minimum runtime cut to its limit of {limit}"


class WaitRestarts(DecisionCause, frozen=True):
    words = "its wait starts again"


class NextInArray(DecisionCause, frozen=True):
    words = "its turn in its array"


class DependenciesMet(DecisionCause, frozen=True):
    words = "it waits for no other job any more"


class TimeToBegin(DecisionCause, frozen=True):
    words = "the time that it waited for has come"


class TooManyTasksFailed(DecisionCause, frozen=True):
    words = "it had not started when its array reached --max-failures {most}"
    most: int


class DependencyFailed(DecisionCause, frozen=True):
    """The job or array that it waited for ended otherwise than it had to."""

    job: int
    awaited: Awaited
    is_array: bool = False
    failed_task: int | None = None

    def __str__(self) -> str:
        what, verb = "array" if self.is_array else "job", AWAITED_VERBS[self.awaited]
        task = f": see job {self.failed_task}" if self.failed_task else ""
        return f"it waited for {what} {self.job} to {verb}, which it did not{task}"


# What happens to a run.


class ReachedTimeLimit(DecisionCause, frozen=True):
    time_limit: Millis

    def __str__(self) -> str:
        return f"reached its time limit of {format_duration(self.time_limit)}"


class NeverLaunched(DecisionCause, frozen=True):
    words = "it had not been launched by then"


class GangStops(DecisionCause, frozen=True):
    words = "the rest of its gang is stopped"


class Listening(DecisionCause, frozen=True):
    host: str
    endpoints: tuple[str, ...]

    def __str__(self) -> str:
        return f"it listens on {self.host} for {', '.join(self.endpoints)}"


class LeaderSucceeded(DecisionCause, frozen=True):
    words = "its leader, {role}, exited with code 0"
    role: str


class GpusIdle(DecisionCause, frozen=True):
    """It has not used its GPUs for this long: on `host` or, with none, on all its hosts."""

    duration: Millis
    host: str | None = None

    def __str__(self) -> str:
        where = f" on {self.host}" if self.host else ""
        return f"it has left its GPUs idle for over {format_duration(self.duration)}{where}"


class GpusInUseAgain(DecisionCause, frozen=True):
    words = "it uses its GPUs again on {host}"
    host: str


class HostFellSick(DecisionCause, frozen=True):
    """`duration` is how long the run had lasted. It is null if the run failed at that moment."""

    host: str
    duration: Millis | None = None

    def __str__(self) -> str:
        if self.duration is None:
            return f"it failed as {self.host} fell sick"
        return f"{self.host} fell sick {format_duration(self.duration)} into its run"


# What becomes of a job after a run. Each of these follows the cause of the run's end.


class KeepsItsPlace(DecisionCause, frozen=True):
    words = "it keeps its place in line"


class Retrying(DecisionCause, frozen=True):
    words = "retry {number} of {of} follows in {duration}"
    number: int
    of: int
    duration: Millis


class ContinuesAfterWarning(DecisionCause, frozen=True):
    words = "it goes on in a new run ({number} of at most {of})"
    number: int
    of: int


class ContinuedTooOften(DecisionCause, frozen=True):
    words = "it has gone on {times} times"
    times: int


class NoRequeue(DecisionCause, frozen=True):
    words = "it asked for no requeue"


class WaitsForLease(DecisionCause, frozen=True):
    words = "it waits {duration} for its lease to end"
    duration: Millis


class NewLeader(DecisionCause, frozen=True):
    words = "the scheduler has a new leader"


class WaitsForSuitableHost(DecisionCause, frozen=True):
    words = "it waits for a host that can run it"


class TriesAnotherHost(DecisionCause, frozen=True):
    words = "it tries another host"


class BacksOff(DecisionCause, frozen=True):
    words = "it waits {duration} to try again"
    duration: Millis


class FailedRepeatedly(DecisionCause, frozen=True):
    words = "that is {times} times in a row"
    times: int


class BackOffOver(DecisionCause, frozen=True):
    words = "its wait is over"


class NoOtherHost(DecisionCause, frozen=True):
    words = "no other host has taken it, so it may go where it failed before"


class HeldForSickHosts(DecisionCause, frozen=True):
    """A host fell sick in each of its last runs, so the job may be the cause."""

    job: int
    hosts: tuple[str, ...]

    def __str__(self) -> str:
        hosts = ", ".join(self.hosts)
        return f"held until `tenure release {self.job}`, as {hosts} each fell sick while it ran"


class RestartedOften(DecisionCause, frozen=True):
    runs: int

    def __str__(self) -> str:
        return (
            f"It has been started {self.runs} times. If it loses work each time, checkpoint more "
            "often, or ask for a longer minimum runtime."
        )


_AtGate = NextInArray | DependenciesMet | DependencyFailed | TimeToBegin | TooManyTasksFailed
_Queueing = Admitted | WaitRestarts | _AtGate
_Waiting = HeldBy | HeldForSickHosts | ReservationEnded | BackOffOver | NoOtherHost | NewLeader
_Hanging = QuietCause | Stalled
_Running = GpusIdle | GpusInUseAgain | HostFellSick | RestartedOften | Listening | LeaderSucceeded
_Stopping = (
    Preempted | ReachedTimeLimit | NeverLaunched | GangStops | Exited | OnHost | HeldForSecret
)
_AfterRun = KeepsItsPlace | Retrying | ContinuesAfterWarning | ContinuedTooOften | NoRequeue
_AfterFault = WaitsForLease | WaitsForSuitableHost | TriesAnotherHost | BacksOff | FailedRepeatedly
SingleJobCause = (StartCause | Requested | _Queueing | _Waiting) | (
    _Running | _Hanging | _Stopping | _AfterRun | _AfterFault | WorkCause
)


class CauseChain(DecisionCause, frozen=True):
    """Several causes in order, such as how a run ended and then what follows from that."""

    causes: tuple[SingleJobCause, ...]

    def __str__(self) -> str:
        return "; ".join(map(str, self.causes))

    def find(self, kind: type[C]) -> C | None:
        return next((cause for cause in self.causes if isinstance(cause, kind)), None)


JobCause = SingleJobCause | CauseChain


def then(first: JobCause, second: SingleJobCause) -> CauseChain:
    return CauseChain((*(first.causes if isinstance(first, CauseChain) else [first]), second))


class JobHeld(DecisionCause, frozen=True):
    """Operators are told that the scheduler has held a job."""

    words = "job {why.job} is {why}"
    why: HeldForSickHosts


class WebhookAnswered(DecisionCause, frozen=True):
    """The webhook took a call or, with a `fault`, was given up on."""

    fault: str = ""

    def __str__(self) -> str:
        return with_detail("given up" if self.fault else "the webhook took it", self.fault)
