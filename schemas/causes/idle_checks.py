"""Why a host is taken out for the site's idle checks, and what comes of each.

`check` is always a check's name, such as "pair check 1", and never its command.
"""

from enum import StrEnum

from tenure.schemas.causes.base import DecisionCause, Text, with_detail


class Occasion(StrEnum):
    JOINING = "joining"
    REPAIR = "repair"
    UNDRAIN = "undrain"
    INTERVAL = "interval"


class ChecksDue(DecisionCause, frozen=True):
    occasion: Occasion

    def __str__(self) -> str:
        if self.occasion is Occasion.INTERVAL:
            return "due for its periodic idle checks"
        after = {Occasion.REPAIR: "a repair", Occasion.UNDRAIN: "being undrained"}
        return f"due for its idle checks after {after.get(self.occasion, self.occasion)}"


class NeededForCheck(DecisionCause, frozen=True):
    """Another host needs a partner for a check, or a result to compare its own with."""

    words = "needed for {check} of {host}"
    check: str
    host: str


class JobsKeepFailing(DecisionCause, frozen=True):
    """It counts the latest run of each person on each host. `others` are the runs elsewhere."""

    failed: int
    people: int
    others_failed: int
    others: int

    def __str__(self) -> str:
        here = f"the latest runs of {self.failed} of {self.people} people failed there"
        return f"suspect: {here}, against {self.others_failed} of {self.others} on other hosts"


class ChecksOver(DecisionCause, frozen=True):
    words = "its idle checks are over"


CheckDrainCause = ChecksDue | NeededForCheck | JobsKeepFailing | ChecksOver


class CheckBegun(DecisionCause, frozen=True):
    check: str
    peer: str = ""

    def __str__(self) -> str:
        return f"runs {_with_peer(self.check, self.peer)}"


class CheckPassed(DecisionCause, frozen=True):
    check: str
    peer: str = ""

    def __str__(self) -> str:
        return f"passed {_with_peer(self.check, self.peer)}"


class PartPassed(DecisionCause, frozen=True):
    words = "passed its part of {check}, and waits for {peer}"
    check: str
    peer: str


class CheckFailed(DecisionCause, frozen=True):
    """`detail` is the last line that it printed, on whichever host of a pair failed first."""

    check: str
    peer: str = ""
    detail: str = ""

    def __str__(self) -> str:
        return with_detail(f"failing {_with_peer(self.check, self.peer)}", self.detail)


class PeerFailed(DecisionCause, frozen=True):
    words = "{check} failed, which counts only against {peer}"
    check: str
    peer: str


class CheckCalledOff(DecisionCause, frozen=True):
    words = "{check} is called off, after an outage or a change to it or its hosts"
    check: str


class NoPartner(DecisionCause, frozen=True):
    words = "no other host could run {check} with it"
    check: str


CheckCause = CheckPassed | PartPassed | CheckFailed | PeerFailed | CheckCalledOff | NoPartner | Text


# What operators are told through their webhook.


class IdleCheckIgnored(DecisionCause, frozen=True):
    words = "{check} fails nearly wherever it is tried, and is ignored. {host} is {failure}"
    check: str
    host: str
    failure: CheckCause


class FailureUnexplained(DecisionCause, frozen=True):
    words = "{host} returns to service, as no other host could show who is at fault: {failure}"
    host: str
    failure: CheckCause


class HostSuspected(DecisionCause, frozen=True):
    words = "{host} is {why}"
    host: str
    why: JobsKeepFailing


CheckAlert = IdleCheckIgnored | FailureUnexplained | HostSuspected


def _with_peer(check: str, peer: str) -> str:
    return f"{check} with {peer}" if peer else check
