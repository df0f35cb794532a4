"""Why a host joins, leaves, is drained or is repaired, and why a person is called about one."""

from tenure.schemas.causes.base import DecisionCause, Requested, RequestKind, Text, with_detail
from tenure.schemas.causes.idle_checks import CheckAlert, CheckDrainCause, CheckFailed
from tenure.schemas.causes.runs import Exited
from tenure.schemas.causes.tiers import ShrinkCause
from tenure.schemas.config.health import SLOWDOWN_CHECKS
from tenure.schemas.hosts import Condition
from tenure.schemas.units import Millis, format_duration
from tenure.schemas.wording import plural


class Joined(DecisionCause, frozen=True):
    gpus: int
    cpus: int
    is_back: bool = False

    def __str__(self) -> str:
        size = f"{plural(self.gpus, 'GPU')} and {plural(self.cpus, 'CPU')}"
        return f"{'is back' if self.is_back else 'joined'} with {size}"


class CameBackChanged(DecisionCause, frozen=True):
    """Its agent or its hardware is another. It joins again once its old runs have ended."""

    words = "came back changed"


class Silent(DecisionCause, frozen=True):
    words = "silent for over {duration}"
    duration: Millis


class ReclaimNotice(DecisionCause, frozen=True):
    notice: Millis

    def __str__(self) -> str:
        return f"reclaimed by its provider, with a notice of {format_duration(self.notice)}"


class Reclaimed(DecisionCause, frozen=True):
    words = "taken back by its provider"


class MaintenanceBegun(DecisionCause, frozen=True):
    words = "drained for {request}"
    request: Requested | Text


class MaintenanceOver(DecisionCause, frozen=True):
    words = "its maintenance is over"


class BusyOutsideRuns(DecisionCause, frozen=True):
    """Some process that belongs to no run is using these GPUs."""

    gpus: tuple[int, ...]
    detail: str = ""

    def __str__(self) -> str:
        if not self.gpus:
            return "no GPU is busy outside a run any more"
        numbers = " ".join(map(str, self.gpus))
        which = f"GPU {numbers} is" if len(self.gpus) == 1 else f"GPUs {numbers} are"
        return with_detail(f"{which} busy outside any run", self.detail)


class LostRunGone(DecisionCause, frozen=True):
    words = "its host says that it is gone"


# Health and repairs.


class Checked(DecisionCause, frozen=True):
    """What a host's checks found. `detail` is the last line that a failing check printed."""

    condition: Condition
    detail: str = ""

    def __str__(self) -> str:
        return with_detail(self.condition.value, self.detail)


class LaunchFailed(DecisionCause, frozen=True):
    words = "job {job} {exit}"
    job: int
    exit: Exited


class LaunchWorked(DecisionCause, frozen=True):
    words = "job {job} was launched"
    job: int


class LaunchesRetried(DecisionCause, frozen=True):
    words = "launches are tried again"


class CannotLaunch(DecisionCause, frozen=True):
    words = "unable to launch several jobs ({last})"
    last: LaunchFailed | Text


HostFault = Checked | CannotLaunch | CheckFailed | Text


class FoundSick(DecisionCause, frozen=True):
    words = "found {fault}"
    fault: HostFault


class SuspicionConfirmed(DecisionCause, frozen=True):
    words = "it is drained for its fault instead"


class Recovered(DecisionCause, frozen=True):
    """Its checks pass, or the one that fails is ignored because it fails on nearly all hosts."""

    is_check_ignored: bool = False

    def __str__(self) -> str:
        return "its failing check is ignored" if self.is_check_ignored else "its checks pass again"


class NextRepair(DecisionCause, frozen=True):
    words = "repair {number} of {of}"
    number: int
    of: int


class RepairTimedOut(DecisionCause, frozen=True):
    words = "it never came back from {repair}"
    repair: NextRepair | Text


class RepairsFailed(DecisionCause, frozen=True):
    tried: int

    def __str__(self) -> str:
        if not self.tried:
            return "[health] lists no repairs"
        return f"{plural(self.tried, 'repair')} did not help"


class KeepsRelapsing(DecisionCause, frozen=True):
    words = "it fell sick {times} times in {duration}"
    times: int
    duration: Millis


_Membership = Joined | CameBackChanged | Silent | ReclaimNotice | Reclaimed | LostRunGone
_Upkeep = Requested | MaintenanceBegun | MaintenanceOver | BusyOutsideRuns
_Health = Checked | LaunchFailed | LaunchWorked | LaunchesRetried | FoundSick | Recovered
_Repairs = SuspicionConfirmed | NextRepair | RepairTimedOut | RepairsFailed | KeepsRelapsing
HostCause = _Membership | _Upkeep | _Health | _Repairs | CheckDrainCause | ShrinkCause | Text


class OnHost(DecisionCause, frozen=True):
    """Something that happened to a host, as the cause of a decision about a job or a tier."""

    host: str
    why: HostCause

    def __str__(self) -> str:
        match self.why:
            case CameBackChanged():
                return f"{self.host} {self.why}"
            case Requested(kind=RequestKind.MAINTENANCE_PLANNED):
                return f"{self.host} has {self.why}"
            case BusyOutsideRuns():
                return f"on {self.host}, {self.why}"
        return f"{self.host} was {self.why}"


# What operators are told through their webhook.


class SickButInUse(DecisionCause, frozen=True):
    """A sick host is not drained, because faults keep as many hosts out as `max_drains` allows."""

    host: str
    fault: HostFault
    hosts_out: int
    max_drains: int

    def __str__(self) -> str:
        cap = (
            f"faults keep {plural(self.hosts_out, 'host')} out, and max_drains is {self.max_drains}"
        )
        return f"{self.host} is {self.fault}, and stays undrained: {cap}"


class ClosedToLaunches(DecisionCause, frozen=True):
    words = "{host} is {fault}"
    host: str
    fault: HostFault


class ChecksIgnored(DecisionCause, frozen=True):
    """These of the site's checks fail on nearly all hosts. `host` is one of them."""

    checks: tuple[int, ...]
    host: str
    fault: HostFault

    def __str__(self) -> str:
        numbers = " and ".join(str(SLOWDOWN_CHECKS.get(each, each)) for each in self.checks)
        ignored = f"check {numbers} of [health] fails on nearly all hosts, and is ignored"
        return f"{ignored}. {self.host} is {self.fault}"


class HostBroken(DecisionCause, frozen=True):
    host: str
    why: HostCause
    found: HostCause

    def __str__(self) -> str:
        remedy = f"Once it is mended, run `tenure undrain {self.host}`."
        return f"{self.host} is broken: {self.why}; {self.found}. {remedy}"


class NotGivenBack(DecisionCause, frozen=True):
    host: str
    fault: str

    def __str__(self) -> str:
        return with_detail(f"{self.host} could not be given back, and may still cost", self.fault)


HostAlert = SickButInUse | ClosedToLaunches | ChecksIgnored | HostBroken | NotGivenBack | CheckAlert
