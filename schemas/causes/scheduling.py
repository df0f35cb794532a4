"""Why a job gets GPUs, why a run is preempted, and why a reservation ends."""

from tenure.schemas.causes.base import DecisionCause, Requested, Text
from tenure.schemas.causes.hosts import OnHost
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis, format_duration, format_wait
from tenure.schemas.wording import plural


class BudgetStanding(Frozen, frozen=True):
    """A budget's use as a percentage of its share. It is null for a budget with no share."""

    budget: str
    percent: int | None

    def __str__(self) -> str:
        if self.percent is None:
            return f"{self.budget} has no share"
        return f"{self.budget} stands at {self.percent}% of its share"


# Why a job is placed, or given a reservation.


class NextByFairShare(DecisionCause, frozen=True):
    words = "its turn: {standing}"
    standing: BudgetStanding


class InDebugLane(DecisionCause, frozen=True):
    words = "in the debug lane"


class FillsIdleCapacity(DecisionCause, frozen=True):
    words = "unallocated, on what would be idle"


class AsPromised(DecisionCause, frozen=True):
    late_by: Millis = 0

    def __str__(self) -> str:
        if not self.late_by:
            return "as promised"
        late = format_duration(self.late_by)
        return f"{late} after its promised start: the scheduler or a host was held up"


class SoonerThanPromised(DecisionCause, frozen=True):
    words = "sooner than promised"


class ReservationMoved(DecisionCause, frozen=True):
    words = "moved to where it starts sooner, or preempts less"


class PromisedAgain(DecisionCause, frozen=True):
    words = "promised again"


_FromQueue = NextByFairShare | InDebugLane | FillsIdleCapacity
StartCause = _FromQueue | AsPromised | SoonerThanPromised | ReservationMoved | PromisedAgain | Text


# The grounds on which a run is preempted.


class OverShare(DecisionCause, frozen=True):
    """The victim's budget stands higher than the preemptor's would with the preemptor running.

    For a preemptor that is wider than its budget's share, the figures are of past use alone.
    """

    victim: BudgetStanding
    preemptor: BudgetStanding
    is_by_past: bool = False

    def __str__(self) -> str:
        theirs, ours = self.victim, self.preemptor
        if theirs.percent is None:
            return str(theirs)
        if self.is_by_past:
            used = f"{theirs.budget} has used {theirs.percent}% of its share"
            return f"{used}, and {ours.budget} {ours.percent}%"
        return f"{theirs}, and {ours.budget} would stand at {ours.percent}%"


class TurnWithinBudget(DecisionCause, frozen=True):
    budget: str
    waited: Millis

    def __str__(self) -> str:
        return f"that job has waited {format_wait(self.waited)} for its turn in {self.budget}"


class LargerAndEarlier(DecisionCause, frozen=True):
    words = "that job is larger, and was queued earlier in {budget}"
    budget: str


class PreemptorStarved(DecisionCause, frozen=True):
    waited: Millis

    def __str__(self) -> str:
        return f"that job is larger, and has waited {format_wait(self.waited)}"


class Moved(DecisionCause, frozen=True):
    words = "it is moved, as it fits on other GPUs and that job does not"


class PreemptorInDebugLane(DecisionCause, frozen=True):
    words = "a debug job may preempt any run whose protection is over"


class VictimIdle(DecisionCause, frozen=True):
    words = "it had left its GPUs idle"


class VictimUnallocated(DecisionCause, frozen=True):
    words = "unallocated runs give way at once"


class VictimBackfilled(DecisionCause, frozen=True):
    words = "it was backfilled onto GPUs that are reserved for that job"


class PreemptorTakesHost(DecisionCause, frozen=True):
    words = "that job has GPUs, and needs nearly all of the host's CPUs or memory"


class DebugLaneFull(DecisionCause, frozen=True):
    words = "it is unallocated, and the debug lane needs free GPUs"


class CappedUse(DecisionCause, frozen=True):
    """The GPU-hours that a budget has used in the last `duration`, against its cap."""

    budget: str
    gpu_hours: float
    cap: float
    duration: Millis

    def __str__(self) -> str:
        cap, period = plural(self.cap, "GPU-hour"), format_duration(self.duration)
        return f"{self.budget} has used {self.gpu_hours:,.1f} of its {cap} in {period}"


TestedGround = OverShare | PreemptorStarved | TurnWithinBudget | LargerAndEarlier


class UnderCap(DecisionCause, frozen=True):
    words = "{budget} is at its cap on GPUs; {ground}"
    budget: str
    ground: TestedGround | PreemptorInDebugLane | VictimIdle


_ByPreemptor = TestedGround | PreemptorInDebugLane | Moved
_ByVictim = VictimIdle | VictimUnallocated | VictimBackfilled
_ForRoom = UnderCap | PreemptorTakesHost | DebugLaneFull
PreemptionGround = _ByPreemptor | _ByVictim | _ForRoom | CappedUse | OnHost | Text


class GroundFor(Frozen, frozen=True):
    """The ground on which a reservation counts on one run's GPUs."""

    job: int
    ground: PreemptionGround


class Preempted(DecisionCause, frozen=True):
    """`for_job` is the preemptor, if the run makes way for one.

    The ground's numbers are from when the preemptor got its reservation, `reserved_for` ago.
    """

    ground: PreemptionGround
    for_job: int | None = None
    reserved_for: Millis = 0

    def __str__(self) -> str:
        if self.for_job is None:
            return f"preempted because {self.ground}"
        since = f" (promised {format_wait(self.reserved_for)} ago)" if self.reserved_for else ""
        return f"preempted for job {self.for_job}: {self.ground}{since}"


# Why a reservation ends without a start.


class HeldForSecret(DecisionCause, frozen=True):
    """It cannot be given this secret or, with no `name`, its environment."""

    name: str = ""

    def __str__(self) -> str:
        if not self.name:
            return "held, as its environment, or the key to it, is lost. Submit it again"
        return f"held, as its secret {self.name} is missing, until `tenure secret set {self.name}`"


class HeldBy(DecisionCause, frozen=True):
    words = "held by {by}, until `tenure release {job}`"
    job: int
    by: str


class VictimOverdue(DecisionCause, frozen=True):
    words = "job {job} was past its grace and had not left {host}"
    job: int
    host: str


class SchedulerLate(DecisionCause, frozen=True):
    words = "the scheduler was down or held up when it had to preempt for it"


ReservationObstacle = OnHost | Requested | HeldBy | HeldForSecret | VictimOverdue | SchedulerLate


class ReservationEnded(DecisionCause, frozen=True):
    why: ReservationObstacle

    def __str__(self) -> str:
        is_request = isinstance(self.why, Requested | HeldBy | HeldForSecret)
        return f"its reservation ended because {'it was ' if is_request else ''}{self.why}"
