"""Answers about hosts: joining, falling silent, leaving, and GPUs that are busy outside runs."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.pool import Unit
from tenure.projections.state.slots import mask_of
from tenure.schemas import decisions as d
from tenure.schemas.events import GpusBusy, HostJoined, HostSilent, RemovalRequested
from tenure.schemas.hosts import HostSpec, find_host_name_fault, host_faults
from tenure.schemas.units import Millis, format_duration
from tenure.schemas.wording import plural
from tenure.services.policy.details import with_detail
from tenure.services.policy.hosts.remediation import joined_sick
from tenure.services.policy.preemption.reservations import end_reservations
from tenure.services.policy.runs.run_exit import lose_runs


def join(cluster: Cluster, now: Millis, event: HostJoined) -> Iterator[d.Decision]:
    spec, known = event.host, cluster.hosts.get(event.host.name)
    if fault := _find_fault(cluster, spec):
        yield d.Refuse(d.Refusal.INVALID, fault)
        return
    if known and known.spec == spec and known.lost is None:
        yield d.Refuse(d.Refusal.REPEATED, f"{spec.name} has joined already")
        return
    if known and _identity(known.spec) != _identity(spec):
        yield from _vacate(cluster, now, spec.name, f"{spec.name} came back changed")
    if known and _resources(known.spec) != _resources(spec) and cluster.running_on(spec.name):
        # What its gangs still hold was booked against the old description.
        yield d.LoseHost(spec.name, "it has changed, and joins again once its gangs have stopped")
        return
    size = f"{plural(spec.gpus, 'GPU')} and {plural(spec.cpus, 'CPU')}"
    yield d.AddHost(spec, f"{'is back' if known else 'joined'} with {size}")
    yield from joined_sick(cluster, now, event)


def lose(cluster: Cluster, now: Millis, event: HostSilent) -> Iterator[d.Decision]:
    if cluster.hosts[event.host].lost is not None:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is lost already")
    else:
        silence = f"silent for over {format_duration(cluster.config.policy.host_lost_after)}"
        yield d.LoseHost(event.host, silence)
        yield from _vacate(cluster, now, event.host, f"{event.host} was {silence}")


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
        yield d.RemoveHost(name, with_detail(f"removed by {event.by}", event.reason))


def avoid_gpus(cluster: Cluster, now: Millis, event: GpusBusy) -> Iterator[d.Decision]:
    host, gpus = cluster.hosts[event.host], tuple(sorted(set(event.gpus)))
    if gpus == host.avoided:
        yield d.Refuse(d.Refusal.REPEATED, f"that is known of {event.host} already")
    elif not all(0 <= gpu < host.spec.gpus for gpu in gpus):
        yield d.Refuse(d.Refusal.INVALID, f"{event.host} has {plural(host.spec.gpus, 'GPU')}")
    elif not gpus:
        yield d.AvoidGpus(event.host, (), "no GPU is busy outside a run any more")
    else:
        which = f"GPU {gpus[0]} is" if len(gpus) == 1 else f"GPUs {' '.join(map(str, gpus))} are"
        yield d.AvoidGpus(
            event.host, gpus, with_detail(f"{which} busy outside any run", event.detail)
        )
        claims = cluster.slots_of(event.host, Unit.GPU).reserved
        crossed = [claims[id].job for id in sorted(claims) if claims[id].mask & mask_of(gpus)]
        yield from end_reservations(crossed, f"on {event.host}, {which} busy outside any run")


def _vacate(cluster: Cluster, now: Millis, host: str, reason: str) -> Iterator[d.Decision]:
    yield from end_reservations(cluster.reserved_on(host), reason)
    yield from lose_runs(cluster, now, host, reason)


def _identity(spec: HostSpec) -> HostSpec:
    """If any of this changes, nothing that the host held or promised can be counted on."""
    bare = replace(spec, gpu_model="", labels=(), links=(), address="", isolation="")
    return replace(bare, only_account="", refuses_root=False)


def _resources(spec: HostSpec) -> HostSpec:
    return replace(_identity(spec), agent="")


def _find_fault(cluster: Cluster, spec: HostSpec) -> str | None:
    if fault := find_host_name_fault(spec.name):
        return fault
    if fault := next(host_faults(spec), None):
        return f"{spec.name} cannot join: {fault}"
    if machine := cluster.fleet.grown_hosts.get(spec.name):
        is_astray = spec.pool != machine.pool
        return f"{spec.name} was grown for pool {machine.pool}. Join that." if is_astray else None
    if spec.name not in cluster.hosts and cluster.config.is_tier_host(spec.name):
        return f"{spec.name} has a tier's name, and was given back or never asked for. Stop it."
    return None
