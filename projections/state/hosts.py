"""One host: its health, and what keeps it out of service."""

import msgspec

from tenure.schemas import causes as c
from tenure.schemas.assignment import LostRun
from tenure.schemas.config.health import SLOWDOWN_CHECKS
from tenure.schemas.decisions import (
    BeginCheck,
    CheckOutcome,
    LaunchEvidence,
    PlanMaintenance,
    Repair,
)
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import Cause, Condition, HostSpec
from tenure.schemas.units import Millis

FAILED_LAUNCHES_OF_A_SICK_HOST = 3


class CheckResult(Frozen, frozen=True):
    """Where a host stands with one idle check. `failed_with` has its partner in each failed try."""

    outcome: CheckOutcome
    time: Millis
    why: c.CheckCause
    failed_with: tuple[str, ...] = ()


class RunResult(Frozen, frozen=True):
    time: Millis
    failed: bool


class Host(msgspec.Struct, gc=False):
    spec: HostSpec
    number: int  # the lowest that was unused when it joined. It breaks every tie between hosts.
    tier: int = 0  # counted from 1, if its pool grew it
    lost: c.HostCause | None = None
    lost_runs: tuple[LostRun, ...] = ()  # that it has yet to confirm are gone
    avoided: tuple[int, ...] = ()  # GPUs that no new run gets
    avoided_for: c.HostCause | None = None

    drains: dict[Cause, c.HostCause] = {}
    maintenance: PlanMaintenance | None = None
    reclaimed_at: Millis | None = None
    suspect_until: Millis = 0
    fault_drains: tuple[Millis, ...] = ()  # when it was lately drained for a fault

    condition: Condition = Condition.WELL
    finding: c.HostFault = c.Checked(Condition.WELL)  # what the checks last said
    site_checks: tuple[int, ...] = ()  # the site's checks that fail, if no other check does
    is_ignored: bool = False  # Those checks fail on nearly all hosts.
    sick_since: Millis = 0

    failed_launches: tuple[LaunchEvidence, ...] = ()
    last_failed_launch: c.LaunchFailed | None = None
    launches_noted: Millis = 0
    was_closed: bool = False  # for failed launches, and has launched nothing since

    repairs: int = 0  # ever ordered
    repairs_tried: int = 0  # since it last fell sick
    repair: Repair | None = None
    broken: c.HostCause | None = None

    checks_begun: int = 0  # idle checks ever ordered
    check: BeginCheck | None = None
    has_passed_its_part: bool = False  # of that check, and waits for its partner's result
    check_results: dict[str, CheckResult] = {}  # by command
    checked_at: Millis = 0  # when it joined, or its idle checks were last over
    changed_at: Millis = 0  # A wait for other hosts' idle checks counts from here.

    latest_runs: dict[str, RunResult] = {}  # by user, oldest first
    failing_jobs: c.HostCause | None = None  # It became suspect, and no run has succeeded since.
    was_only_slow: bool = False  # It has had no other fault since it was last drained for one.

    @property
    def ready(self) -> bool:
        return self.lost is None and not self.drains and not self.is_dead

    @property
    def fails_checks(self) -> bool:
        is_unwell = self.condition is not Condition.WELL and not self.is_ignored
        return is_unwell or self.failed_idle_check is not None

    @property
    def failed_idle_check(self) -> c.CheckFailed | None:
        """The failure for which it was found at fault."""
        for result in self.check_results.values():
            if result.outcome is CheckOutcome.AT_FAULT:
                return result.why.find(c.CheckFailed)
        return None

    @property
    def awaits_comparison(self) -> bool:
        """It has failed an idle check, and whose fault that was is not yet known."""
        return any(result.failed_with for result in self.check_results.values())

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
    def is_only_slow(self) -> bool:
        """Only checks for slowdowns fail, whose cause may lie outside the host and pass."""
        is_slow = bool(self.site_checks) and SLOWDOWN_CHECKS.keys() >= {*self.site_checks}
        return is_slow and not (self.failed_idle_check or self.cannot_launch)

    @property
    def returns_by_itself(self) -> bool:
        """It is broken, but needs no person's undrain once its checks pass."""
        return self.was_only_slow and isinstance(self.broken, c.RepairsFailed)

    @property
    def fault(self) -> c.HostFault:
        """Why a sick host is sick."""
        if failure := self.failed_idle_check:
            return failure
        if self.fails_checks or self.last_failed_launch is None:
            return self.finding
        return c.CannotLaunch(self.last_failed_launch)

    @property
    def is_unhealthy_or_draining(self) -> bool:
        return bool(self.drains or self.maintenance) or self.condition is not Condition.WELL

    @property
    def is_held_by_operator(self) -> bool:
        """Someone may be working on it, so it must not be repaired or given back."""
        return Cause.OPERATOR in self.drains or Cause.MAINTENANCE in self.drains

    @property
    def drained_for(self) -> c.HostCause:
        """The first cause that takes a draining host's runs away."""
        return next(why for cause, why in self.drains.items() if cause is not Cause.SUSPECT)

    @property
    def reason(self) -> str:
        """Everything that is out of the ordinary, in words."""
        is_well = self.condition is Condition.WELL
        is_finding_told = c.FoundSick(self.finding) in self.drains.values()
        is_planned = Cause.MAINTENANCE not in self.drains
        untold = (self.failed_idle_check, self.failing_jobs)
        told = [why.fault if isinstance(why, c.FoundSick) else why for why in self.drains.values()]
        results = self.check_results.values()
        drains = dict(self.drains)
        if self.failed_idle_check or self.repair or self.broken:
            drains.pop(Cause.CHECK, None)  # Its other idle checks do not matter yet.
        parts = (
            self.broken,
            self.repair and self.repair.why,
            self.lost,
            *drains.values(),
            *(why for why in untold if why not in told),
            *(result.why for result in results if result.outcome is CheckOutcome.FAILED),
            self.check and self.check.why,
            None if is_well or is_finding_told else self.finding,
            "its checks pass now" if self.broken and is_well and not self.fails_checks else None,
            "that is ignored, as it is so on nearly all hosts" if self.is_ignored else None,
            "too many hosts are out to drain it" if self.is_sick and not self.drains else None,
            self.maintenance.why if self.maintenance and is_planned else None,
            self.avoided_for if self.avoided else None,
        )
        return "; ".join(str(part) for part in parts if part)
