"""Hosts that join, fall silent or are removed, and GPUs that something outside Tenure is using."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.pool import Unit
from tenure.projections.state.slots import mask_of
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import GpusBusy, HostJoined, HostSilent, RemovalRequested
from tenure.schemas.hosts import HostSpec, find_host_name_fault, host_faults
from tenure.schemas.units import Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy.hosts.remediation import note_health_at_joining
from tenure.services.policy.preemption.reservations import end_reservations
from tenure.services.policy.runs.run_exit import lose_runs
from tenure.services.policy.suspects import require_idle_checks


def join(cluster: Cluster, now: Millis, event: HostJoined) -> Iterator[d.Decision]:
    spec, known = event.host, cluster.hosts.get(event.host.name)
    if fault := _why_refused(cluster, spec):
        yield d.Refuse(d.Refusal.INVALID, fault)
        return
    if known and known.spec == spec and known.lost is None:
        yield d.Refuse(d.Refusal.REPEATED, f"{spec.name} has joined already")
        return
    is_changed = known is not None and _identity(known.spec) != _identity(spec)
    needs_checks = known is None or ((is_changed or known.lost) and not _is_being_judged(known))
    if is_changed:
        yield from _vacate(cluster, now, c.OnHost(spec.name, c.CameBackChanged()))
    if known and _resources(known.spec) != _resources(spec) and cluster.running_on(spec.name):
        # Its gangs hold slots by the old description until they have stopped on their other hosts.
        yield d.LoseHost(spec.name, c.CameBackChanged())
        return
    yield d.AddHost(spec, c.Joined(spec.gpus, spec.cpus, is_back=known is not None))
    if needs_checks:
        yield from require_idle_checks(cluster, spec.name, c.ChecksDue(c.Occasion.JOINING))
    yield from note_health_at_joining(cluster, now, event)


def lose(cluster: Cluster, now: Millis, event: HostSilent) -> Iterator[d.Decision]:
    if cluster.hosts[event.host].lost is not None:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is lost already")
    else:
        silent = c.Silent(cluster.config.policy.host_lost_after)
        yield d.LoseHost(event.host, silent)
        yield from _vacate(cluster, now, c.OnHost(event.host, silent))


def remove(cluster: Cluster, now: Millis, event: RemovalRequested) -> Iterator[d.Decision]:
    name = event.host
    if name in cluster.fleet.grown_hosts:
        reason = f"{name} belongs to a tier, which gives it back. See `tenure reclaim`."
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    elif cluster.hosts[name].lost is None:  # Its agent would join again at once, undrained.
        limit = format_duration(cluster.config.policy.host_lost_after)
        reason = f"{name} is not lost. Drain it, stop its agent, and ask again after {limit}."
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    elif jobs := cluster.running_on(name):
        reason = f"job {jobs[0].id}, which ran on {name}, is still stopping. Ask again after that."
        yield d.Refuse(d.Refusal.CONFLICT, reason)
    else:
        yield d.RemoveHost(name, c.Requested(c.RequestKind.REMOVED, event.by, event.reason))


def avoid_gpus(cluster: Cluster, now: Millis, event: GpusBusy) -> Iterator[d.Decision]:
    host, gpus = cluster.hosts[event.host], tuple(sorted(set(event.gpus)))
    if gpus == host.avoided:
        yield d.Refuse(d.Refusal.REPEATED, f"that is known of {event.host} already")
    elif not all(0 <= gpu < host.spec.gpus for gpu in gpus):
        yield d.Refuse(d.Refusal.INVALID, f"{event.host} has {plural(host.spec.gpus, 'GPU')}")
    else:
        yield d.AvoidGpus(event.host, gpus, c.BusyOutsideRuns(gpus, c.clipped(event.detail)))
        reserved = cluster.slots_of(event.host, Unit.GPU).reserved.values()
        affected = [each.job for each in reserved if each.mask & mask_of(gpus)]
        yield from end_reservations(affected, c.OnHost(event.host, c.BusyOutsideRuns(gpus)))


def _vacate(cluster: Cluster, now: Millis, why: c.OnHost) -> Iterator[d.Decision]:
    yield from end_reservations(cluster.reserved_on(why.host), why)
    yield from lose_runs(cluster, now, why)


def _is_being_judged(host: Host) -> bool:
    """A check may have crashed it, so coming back must not erase what it has failed."""
    return bool(host.awaits_comparison or host.failed_idle_check or host.repair or host.broken)


def _identity(spec: HostSpec) -> HostSpec:
    """If any of this changes, the host's runs and reservations can no longer be counted on."""
    bare = replace(spec, gpu_model="", labels=(), links=(), address="", isolation="")
    bare = replace(
        bare, suspend_kind="", suspends_gpus=False, suspend_fault="", has_real_gpus=False
    )
    return replace(bare, only_account="", refuses_root=False)


def _resources(spec: HostSpec) -> HostSpec:
    return replace(_identity(spec), agent="")


def _why_refused(cluster: Cluster, spec: HostSpec) -> str | None:
    if fault := find_host_name_fault(spec.name):
        return fault
    if fault := next(host_faults(spec), None):
        return f"{spec.name} cannot join: {fault}"
    if grown := cluster.fleet.grown_hosts.get(spec.name):
        if spec.pool != grown.pool:
            return f"{spec.name} was grown for pool {grown.pool}. Join that."
    elif spec.name not in cluster.hosts and cluster.config.is_tier_host(spec.name):
        return f"{spec.name} has a tier's name, and was given back or never asked for. Stop it."
    return None
