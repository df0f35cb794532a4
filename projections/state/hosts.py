"""A host as the fold knows it: its health, and what keeps it out of service."""

import msgspec

from tenure.schemas.assignment import LostRun
from tenure.schemas.decisions import PlanMaintenance, Repair
from tenure.schemas.hosts import Cause, Condition, HostSpec
from tenure.schemas.units import Millis

FAILED_LAUNCHES_OF_A_SICK_HOST = 3


class Host(msgspec.Struct, gc=False):
    spec: HostSpec
    number: int  # the lowest that was unused when it joined; it settles every tie
    tier: int = 0  # from 1, if its pool grew it
    lost: str | None = None  # Each text here is a reason.
    drains: dict[Cause, str] = {}
    maintenance: PlanMaintenance | None = None
    reclaimed_at: Millis | None = None
    condition: Condition = Condition.WELL
    finding: str = ""  # what the checks last said
    site_checks: tuple[int, ...] = ()  # the site's checks that fail, if no other does
    is_ignored: bool = False  # Those checks fail on nearly all hosts.
    failed_launches: tuple[str, ...] = ()  # as `NoteLaunches` gives them
    launch_fault: str = ""  # of the last of those
    launches_noted: Millis = 0
    was_closed: bool = False  # for those, and has launched nothing since
    sick_since: Millis = 0  # by its checks
    suspect_until: Millis = 0
    fault_drains: tuple[Millis, ...] = ()  # when it was drained for a fault, of late
    repairs: int = 0  # ever ordered
    repairs_tried: int = 0  # since it last fell sick
    repair: Repair | None = None
    broken: str | None = None
    avoided: tuple[int, ...] = ()
    avoided_for: str = ""
    lost_runs: tuple[LostRun, ...] = ()

    @property
    def ready(self) -> bool:
        return self.lost is None and not self.drains and not self.is_dead

    @property
    def fails_checks(self) -> bool:
        return self.condition is not Condition.WELL and not self.is_ignored

    @property
    def is_dead(self) -> bool:
        return self.condition is Condition.DEAD and not self.is_ignored

    @property
    def cannot_launch(self) -> bool:
        return len(self.failed_launches) >= FAILED_LAUNCHES_OF_A_SICK_HOST

    @property
    def is_sick(self) -> bool:
        return self.fails_checks or self.cannot_launch

    @property
    def fault(self) -> str:
        """Why it is sick."""
        if self.fails_checks:
            return self.finding
        return f"unable to launch several jobs ({self.launch_fault})"

    @property
    def is_unhealthy_or_draining(self) -> bool:
        return bool(self.drains or self.maintenance) or self.condition is not Condition.WELL

    @property
    def is_held_by_operator(self) -> bool:
        """Someone may be working on it, so it is not repaired under their hands."""
        return Cause.OPERATOR in self.drains or Cause.MAINTENANCE in self.drains

    @property
    def drain(self) -> str:
        return "; ".join(self.drains.values())

    @property
    def reason(self) -> str:
        """All that is out of the ordinary."""
        sick = self.condition is not Condition.WELL and self.finding not in self.drain
        planned = self.maintenance and Cause.MAINTENANCE not in self.drains
        parts = (
            self.broken,
            self.repair and self.repair.reason,
            self.lost,
            self.drain,
            self.finding if sick else None,
            "its checks pass now" if self.broken and self.condition is Condition.WELL else None,
            "that is ignored, as it is so on nearly all hosts" if self.is_ignored else None,
            "too many hosts are out to drain it" if self.is_sick and not self.drains else None,
            self.maintenance.reason if self.maintenance and planned else None,
            self.avoided_for if self.avoided else None,
        )
        return "; ".join(part for part in parts if part)
