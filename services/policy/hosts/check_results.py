"""Ends an idle check that is under way: on its result, at its deadline, or by calling it off."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.decisions import CheckOutcome
from tenure.schemas.events import CheckEnded
from tenure.schemas.hosts import Cause
from tenure.schemas.units import SECOND, Millis
from tenure.services.policy.hosts.remediation import drain_for_idle_check
from tenure.services.policy.plan import Plan

# If a deadline is noticed this late, the scheduler was down, so the silence proves nothing.
SIGN_OF_AN_OUTAGE = 10 * SECOND


def is_fit_to_check(host: Host) -> bool:
    """It is in contact and seems well, is not leaving, and nobody may be working on it."""
    is_free = host.drains.keys() <= {Cause.CHECK, Cause.FAULT, Cause.SUSPECT}
    return is_free and not (host.lost or host.is_sick or host.repair or host.broken)


def outcome_of(host: Host, command: str) -> CheckOutcome | None:
    result = host.check_results.get(command)
    return result.outcome if result else None


def check_ended(cluster: Cluster, now: Millis, event: CheckEnded) -> Iterator[d.Decision]:
    host = cluster.hosts[event.host]
    check = host.check
    if check is None or check.number != event.number or host.has_passed_its_part:
        reason = f"{event.host} is not running the idle check with number {event.number}"
        yield d.Refuse(d.Refusal.REPEATED, reason)
        return
    sides = _sides(cluster, check)
    if event.interrupted or not _may_go_on(cluster, sides):
        yield from _call_off(sides)
    elif not event.passed:  # Its partner is stopped too, since it may wait for this one in vain.
        yield from _fail(cluster, now, sides, c.clipped(event.detail))
    elif all(cluster.hosts[side.host].has_passed_its_part for side in sides[1:]):
        for side in sides:
            passed = c.CheckPassed(side.check, _peer_of(side))
            yield d.EndCheck(side.host, side.check, CheckOutcome.PASSED, passed)
    else:
        waits = c.PartPassed(check.check, _peer_of(check))
        yield d.EndCheck(check.host, check.check, CheckOutcome.PART_PASSED, waits)


def end_if_cut_short(plan: Plan, check: d.BeginCheck) -> Iterator[d.Decision]:
    """A host that is lost fails its check, since the load may be what has brought it down."""
    cluster, sides = plan.cluster, _sides(plan.cluster, check)
    hosts = [cluster.hosts[side.host] for side in sides]
    lost = next((host for host in hosts if host.lost and not host.is_held_by_operator), None)
    if lost and lost.check and _is_configured(cluster, check):
        sides, detail = _sides(cluster, lost.check), f"{lost.spec.name} was lost meanwhile"
        yield from _fail(cluster, plan.now, sides, detail, is_lost=True)
    elif not _may_go_on(cluster, sides) or plan.now > check.until + SIGN_OF_AN_OUTAGE:
        yield from _call_off(sides)
    elif plan.is_due(check.until):
        yield from _fail(cluster, plan.now, sides, "no result came in time")


def _sides(cluster: Cluster, check: d.BeginCheck) -> list[d.BeginCheck]:
    """This check, and then its partner's, unless that host has been removed."""
    peer = check.pairing and cluster.hosts.get(check.pairing.peer)
    return [check, peer.check] if peer and peer.check else [check]


def _is_configured(cluster: Cluster, check: d.BeginCheck) -> bool:
    return (check.check, check.command) in (e[:2] for e in cluster.config.health.all_idle_checks)


def _may_go_on(cluster: Cluster, sides: list[d.BeginCheck]) -> bool:
    is_whole = len(sides) == (2 if sides[0].pairing else 1)
    are_fit = all(is_fit_to_check(cluster.hosts[side.host]) for side in sides)
    return is_whole and are_fit and _is_configured(cluster, sides[0])


def _call_off(sides: list[d.BeginCheck]) -> Iterator[d.Decision]:
    for side in sides:
        yield d.EndCheck(side.host, side.check, CheckOutcome.VOID, c.CheckCalledOff(side.check))


def _fail(
    cluster: Cluster, now: Millis, sides: list[d.BeginCheck], detail: str, is_lost: bool = False
) -> Iterator[d.Decision]:
    """A host is at fault if it fails a second time, with a partner that has passed.

    That partner keeps its result. So does the partner of the first host, if that one `is_lost`.
    """
    before = [outcome_of(cluster.hosts[side.host], side.command) for side in sides]
    for side, outcome in zip(sides, before, strict=True):
        failure = c.CheckFailed(side.check, _peer_of(side), detail)
        is_cleared = side is not sides[0] if is_lost else outcome is CheckOutcome.PASSED
        if is_cleared:
            why = c.PeerFailed(side.check, failure.peer)
            yield d.EndCheck(side.host, side.check, CheckOutcome.VOID, why)
        elif outcome is CheckOutcome.FAILED and CheckOutcome.PASSED in before:
            yield from find_at_fault(cluster, now, side.host, side.check, failure)
        else:
            yield d.EndCheck(side.host, side.check, CheckOutcome.FAILED, failure)


def find_at_fault(
    cluster: Cluster, now: Millis, host: str, check: str, failure: c.CheckCause
) -> Iterator[d.Decision]:
    yield d.EndCheck(host, check, CheckOutcome.AT_FAULT, failure)
    yield from drain_for_idle_check(cluster, now, cluster.hosts[host])


def _peer_of(side: d.BeginCheck) -> str:
    return side.pairing.peer if side.pairing else ""
