"""What answers each event. Every event gets at least one decision, if only a refusal."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import astuple

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.pool import Unit
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config import find_fault
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import Millis
from tenure.services.policy import (
    admission,
    calls,
    controls,
    drains,
    endings,
    healing,
    hosts,
    idleness,
)
from tenure.services.policy.elastic import orders

# Events whose words are copied into reasons, where any number of jobs may repeat them.
_FROM_PEOPLE = e.JobControl | e.AdminEvent
_ABOUT_KNOWN_HOSTS = (e.DrainRequested | e.UndrainRequested | e.MaintenanceRequested) | (
    e.HostSilent | e.HostChecked | e.RepairEnded | e.GpusBusy | e.ReclaimNoticed
)


def answer(cluster: Cluster, now: Millis, event: e.Event) -> Iterator[d.Decision]:
    """The caller applies each decision before it asks for the next."""
    if isinstance(event, _FROM_PEOPLE) and any(map(_is_unfit_text, astuple(event))):
        fault = f"a name or reason holds a NUL or over {MAX_TEXT_LENGTH} characters. Shorten it."
        return iter([d.Refuse(d.Refusal.INVALID, fault)])
    if isinstance(event, _ABOUT_KNOWN_HOSTS) and event.host not in cluster.hosts:
        fault = f"there is no host {event.host[:130]!r}. See `tenure hosts`."
        return iter([d.Refuse(d.Refusal.UNKNOWN, fault)])
    if isinstance(event, e.JobControl) and (refusal := controls.find_refusal(cluster, event)):
        return iter([refusal])
    return _ANSWERS[type(event)](cluster, now, event)


def _is_unfit_text(value: object) -> bool:
    return isinstance(value, str) and (len(value) > MAX_TEXT_LENGTH or "\0" in value)


def _submit(cluster: Cluster, now: Millis, event: e.JobSubmitted) -> Iterator[d.Decision]:
    yield admission.judge(cluster, event.request)


def _configure(cluster: Cluster, now: Millis, event: e.ConfigChanged) -> Iterator[d.Decision]:
    leaves = set(event.config.leaves())
    if fault := find_fault(event.config):
        yield d.Refuse(d.Refusal.INVALID, fault)
    elif event.config == cluster.config and cluster.burst:  # The first is always recorded.
        yield d.Refuse(d.Refusal.REPEATED, "this configuration is in force already")
    elif job := next((job for job in cluster.live.values() if job.budget not in leaves), None):
        yield d.Refuse(
            d.Refusal.CONFLICT,
            f"budget {job.budget!r} would take no jobs, and job {job.id} is in it. "
            "Keep it, with a weight of 0 if you like, until its jobs have ended.",
        )
    elif orphan := orders.find_orphan(cluster, event.config):
        yield d.Refuse(d.Refusal.CONFLICT, orphan)
    else:
        yield d.Configure(event.config, f"configured by {event.by}")


def _seed(cluster: Cluster, now: Millis, event: e.UsageSeeded) -> Iterator[d.Decision]:
    ledger = (pool := cluster.pools.get((event.pool, Unit.GPU))) and pool.ledger
    if not ledger:
        yield d.Refuse(d.Refusal.UNKNOWN, f"there is no pool {event.pool!r}. See `tenure pools`.")
    elif use := next((use for use in event.uses if use.budget not in cluster.leaves), None):
        yield d.Refuse(
            d.Refusal.UNKNOWN, admission.budget_fault(cluster, use.budget[:MAX_TEXT_LENGTH])
        )
    elif any(_is_unfit_text(use.user) or min(use.gpu_seconds, default=0) < 0 for use in event.uses):
        yield d.Refuse(d.Refusal.INVALID, "a past use is negative, or its user's name is unfit")
    elif use := next((use for use in event.uses if (use.budget, use.user) in ledger.turns), None):
        reason = f"{use.user} has usage in {use.budget} already, which would count twice"
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    else:
        yield d.SeedUsage(event.pool, event.uses, f"seeded by {event.by}")


def _unreadable(cluster: Cluster, now: Millis, event: e.Unreadable) -> Iterator[d.Decision]:
    reason = f"a record of {event.size:,} bytes is no event: {event.fault}"
    yield d.Refuse(d.Refusal.UNREADABLE, reason)


_ANSWERS: dict[type[e.Event], Callable[[Cluster, Millis, Any], Iterator[d.Decision]]] = {
    e.JobSubmitted: _submit,
    e.CancelRequested: controls.cancel,
    e.HoldRequested: controls.hold,
    e.ResumeRequested: controls.resume,
    e.RequeueRequested: controls.requeue,
    e.ChangeRequested: controls.change,
    e.RunExited: endings.run_exited,
    e.HostJoined: hosts.join,
    e.HostSilent: hosts.lose,
    e.GpusBusy: hosts.avoid_gpus,
    e.HostChecked: healing.checked,
    e.RepairEnded: healing.repair_ended,
    e.RunIdle: idleness.run_idle,
    e.PersonCalled: calls.called,
    e.ReclaimNoticed: orders.reclaim,
    e.OrderCarriedOut: orders.carried_out,
    e.UsageSeeded: _seed,
    e.DrainRequested: drains.drain,
    e.UndrainRequested: drains.undrain,
    e.MaintenanceRequested: drains.plan_maintenance,
    e.ConfigChanged: _configure,
    e.Unreadable: _unreadable,
}
