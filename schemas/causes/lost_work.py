"""What became of a stopped run's work: it was suspended, or thrown away."""

from tenure.schemas.causes.base import DecisionCause
from tenure.schemas.units import Millis, format_wait

HOW_TO_KEEP_WORK = (
    "Have it save checkpoints and resume from them, and say so with --saves-work. "
    "Or ask for a longer minimum runtime."
)


class Suspended(DecisionCause, frozen=True):
    words = "it is suspended, and goes on from there in its next run"


class LostWork(DecisionCause, frozen=True):
    """`detail` is the host's reason for not suspending or restoring the run, if it tried to."""

    work_lost: Millis
    spared_for: Millis = 0
    detail: str = ""

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        lost = (
            f"unless it saved a checkpoint, {format_wait(self.work_lost)} of work is lost{detail}"
        )
        if not self.spared_for:
            return lost
        return f"{lost}, so its next run is spared for {format_wait(self.spared_for)}"


class FailedAfterRestore(DecisionCause, frozen=True):
    words = "it had been restored from a dump, so that costs no retry, and it starts afresh"


class ImageExpired(DecisionCause, frozen=True):
    words = "it was suspended over {duration} ago, so it starts afresh"
    duration: Millis


class NoHostCanRestore(DecisionCause, frozen=True):
    words = "no host can restore its suspended run as it is, so it starts afresh"


class HeldForLostWork(DecisionCause, frozen=True):
    """It has lost a run even at the longest sparing, and shows no sign of ever ending."""

    job: int
    work_lost: Millis

    def __str__(self) -> str:
        lost = f"preemptions have thrown away {format_wait(self.work_lost)} of its work"
        return f"held until `tenure release {self.job}`, as {lost}. {HOW_TO_KEEP_WORK.rstrip('.')}"


WorkCause = (
    Suspended | LostWork | FailedAfterRestore | ImageExpired | NoHostCanRestore | HeldForLostWork
)
