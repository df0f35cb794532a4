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
    """The victim's budget has used more of its share than the preemptor's.

    The standings are today's. The victim was chosen when the reservation was made.
    """

    victim: BudgetStanding
    preemptor: BudgetStanding
    reserved_for: Millis = 0

    def __str__(self) -> str:
        since = (
            f"as promised {format_wait(self.reserved_for)} ago; now " if self.reserved_for else ""
        )
        return f"{since}{self.victim}, and {self.preemptor}"


class TurnWithinBudget(DecisionCause, frozen=True):
    budget: str
    waited: Millis

    def __str__(self) -> str:
        return f"that job has waited {format_wait(self.waited)} for its turn in {self.budget}"


class PreemptorStarved(DecisionCause, frozen=True):
    preemptor: BudgetStanding
    waited: Millis

    def __str__(self) -> str:
        return f"that job has waited {format_wait(self.waited)}, and {self.preemptor}"


class PreemptorInDebugLane(DecisionCause, frozen=True):
    words = "a debug job may preempt any run whose protection is over"


class VictimIdle(DecisionCause, frozen=True):
    words = "it had left its GPUs idle"


class VictimUnallocated(DecisionCause, frozen=True):
    words = "unallocated runs give way at once"


class VictimBackfilled(DecisionCause, frozen=True):
    words = "it was backfilled onto GPUs that are reserved for that job"


class PreemptorTakesHost(DecisionCause, frozen=True):
    words = "that job has all of the host's GPUs, and needs its CPUs or memory too"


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


_ByPreemptor = OverShare | TurnWithinBudget | PreemptorStarved | PreemptorInDebugLane
_ByVictim = VictimIdle | VictimUnallocated | VictimBackfilled
PreemptionGround = (
    _ByPreemptor | PreemptorTakesHost | _ByVictim | DebugLaneFull | CappedUse | OnHost | Text
)


class Preempted(DecisionCause, frozen=True):
    """`for_job` is the preemptor, if the run makes way for one."""

    ground: PreemptionGround
    for_job: int | None = None

    def __str__(self) -> str:
        if self.for_job is None:
            return f"preempted because {self.ground}"
        return f"preempted for job {self.for_job}: {self.ground}"


# Why a reservation ends without a start.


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


ReservationObstacle = OnHost | Requested | HeldBy | VictimOverdue | SchedulerLate


class ReservationEnded(DecisionCause, frozen=True):
    why: ReservationObstacle

    def __str__(self) -> str:
        is_request = isinstance(self.why, Requested | HeldBy)
        return f"its reservation ended because {'it was ' if is_request else ''}{self.why}"
