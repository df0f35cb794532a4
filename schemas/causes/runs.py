"""How a run ended on one host."""

from tenure.schemas.causes.base import DecisionCause, with_detail
from tenure.schemas.jobs import Ending


class Exited(DecisionCause, frozen=True):
    """What a host reported of the end of its part of a run. `detail` is the agent's own words."""

    host: str
    ending: Ending
    exit_code: int | None = None
    detail: str = ""
    out_of_memory: bool = False
    used_timer: bool = False  # These three are as in `RunExited`.
    wrote_nothing: bool = False
    was_restored: bool = False
    stalled: bool = False

    def __str__(self) -> str:
        what = _ENDINGS[self.ending].format(code=self.exit_code)
        return with_detail(f"{what} on {self.host}", self.detail)


_ENDINGS = {
    Ending.EXITED: "exited with code {code}",
    Ending.STOPPED: "stopped",
    Ending.WITHDRAWN: "was withdrawn before its launch",
    Ending.LAUNCH_FAILED: "could not be launched",
    Ending.VANISHED: "vanished",
    Ending.WARNED: "exited with code {code} at the warning of its time limit",
}
