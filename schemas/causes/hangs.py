"""Why a run is thought to hang, or no longer is."""

from tenure.schemas.causes.base import DecisionCause
from tenure.schemas.units import Millis, format_duration, format_wait
from tenure.schemas.wording import first_few


class Stalled(DecisionCause, frozen=True):
    words = "it hangs: no host has seen any progress for {duration}"
    duration: Millis


class ProgressStopped(DecisionCause, frozen=True):
    duration: Millis
    longest_pause: Millis

    def __str__(self) -> str:
        return (
            f"it has printed nothing for over {format_wait(self.duration)}, "
            f"and its longest pause before was {format_wait(self.longest_pause)}"
        )


class SomeGpusIdle(DecisionCause, frozen=True):
    host: str
    gpus: tuple[int, ...]
    duration: Millis

    def __str__(self) -> str:
        noun = "GPU" if len(self.gpus) == 1 else "GPUs"
        return (
            f"it has left {noun} {first_few(self.gpus)} of {self.host} idle for "
            f"over {format_duration(self.duration)}, while its other GPUs work"
        )


class NoLongerQuiet(DecisionCause, frozen=True):
    words = "the warning that it may hang is lifted"


class HostReported(DecisionCause, frozen=True):
    """One host's report, which neither raises a warning nor lifts one."""

    words = "{host} has reported on its progress"
    host: str


class StallInDoubt(DecisionCause, frozen=True):
    """The gang's hosts must confirm their stall again, because one of them has seen progress."""

    words = "it has shown progress on {host}"
    host: str


HangWarning = ProgressStopped | SomeGpusIdle
QuietCause = HangWarning | NoLongerQuiet | HostReported | StallInDoubt
