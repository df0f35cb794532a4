"""Finds each event's handler. Every event leads to at least one decision, if only a refusal."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import astuple

from tenure.projections.state.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import Millis
from tenure.services.policy import notifications
from tenure.services.policy.autoscaling import orders
from tenure.services.policy.handlers import (
    admission,
    budget_changes,
    configuration,
    job_controls,
    tokens,
)
from tenure.services.policy.hosts import check_results, drains, membership, remediation
from tenure.services.policy.runs import hangs, idleness, milestones, run_exit

# Text in these events is copied into causes, which any number of decisions may repeat.
_FROM_PEOPLE = e.JobControl | e.WaitChangeRequested | e.AdminEvent
_ABOUT_KNOWN_HOSTS = e.HostControl | (
    e.HostSilent | e.HostChecked | e.RepairEnded | e.CheckEnded | e.GpusBusy | e.ReclaimNoticed
)


def handle(cluster: Cluster, now: Millis, event: e.Event) -> Iterator[d.Decision]:
    """The caller applies each decision before it asks for the next."""
    if isinstance(event, _FROM_PEOPLE) and any(map(_is_unfit_text, astuple(event))):
        fault = f"a name or reason holds a NUL or over {MAX_TEXT_LENGTH} characters. Shorten it."
        return iter([d.Refuse(d.Refusal.INVALID, fault)])
    if isinstance(event, _ABOUT_KNOWN_HOSTS) and event.host not in cluster.hosts:
        fault = f"there is no host {event.host[:130]!r}. See `tenure hosts`."
        return iter([d.Refuse(d.Refusal.UNKNOWN, fault)])
    if isinstance(event, e.JobControl) and (refusal := job_controls.find_refusal(cluster, event)):
        return iter([refusal])
    return _HANDLERS[type(event)](cluster, now, event)


def refuse_for_fault(cluster: Cluster, now: Millis, event: e.Event) -> Iterator[d.Decision]:
    reason = (
        "the scheduler failed on this, and changed nothing. That is a bug in Tenure: have an "
        "operator report it, with the decision service's log."
    )
    request = event.request if isinstance(event, e.JobSubmitted) else None
    user, key = (request.user[:MAX_TEXT_LENGTH], request.key) if request else (None, None)
    yield d.Refuse(d.Refusal.FAULT, reason, None, user, key)


def _is_unfit_text(value: object) -> bool:
    return isinstance(value, str) and (len(value) > MAX_TEXT_LENGTH or "\0" in value)


def _submit(cluster: Cluster, now: Millis, event: e.JobSubmitted) -> Iterator[d.Decision]:
    yield admission.admit(cluster, now, event.request, is_vouched_for=bool(event.by))


def _unreadable(cluster: Cluster, now: Millis, event: e.Unreadable) -> Iterator[d.Decision]:
    reason = f"a record of {event.size:,} bytes is no event: {event.fault}"
    yield d.Refuse(d.Refusal.UNREADABLE, reason, None, event.user, event.key)


_HANDLERS: dict[type[e.Event], Callable[[Cluster, Millis, Any], Iterator[d.Decision]]] = {
    e.JobSubmitted: _submit,
    e.CancelRequested: job_controls.cancel,
    e.HoldRequested: job_controls.hold,
    e.SecretMissing: job_controls.hold_for_secret,
    e.ReleaseRequested: job_controls.release,
    e.RequeueRequested: job_controls.requeue,
    e.ChangeRequested: job_controls.change,
    e.WaitChangeRequested: job_controls.change_wait,
    e.RunExited: run_exit.run_exited,
    e.HostJoined: membership.join,
    e.HostSilent: membership.lose,
    e.RemovalRequested: membership.remove,
    e.GpusBusy: membership.avoid_gpus,
    e.HostChecked: remediation.checked,
    e.RepairEnded: remediation.repair_ended,
    e.CheckEnded: check_results.check_ended,
    e.RunIdle: idleness.run_idle,
    e.RunQuiet: hangs.run_quiet,
    e.MilestonesReached: milestones.reached,
    e.CallEnded: notifications.call_ended,
    e.ReclaimNoticed: orders.reclaim,
    e.OrderCarriedOut: orders.carried_out,
    e.UsageSeeded: configuration.seed,
    e.DrainRequested: drains.drain,
    e.UndrainRequested: drains.undrain,
    e.MaintenanceRequested: drains.plan_maintenance,
    e.ConfigChanged: configuration.configure,
    e.PeopleChanged: configuration.set_people,
    e.TokenChanged: tokens.record,
    e.BudgetChanged: budget_changes.change_budget,
    e.ChangeCalledOff: budget_changes.call_off,
    e.Unreadable: _unreadable,
}
