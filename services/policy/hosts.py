"""Answers about hosts: joining, falling silent, and an operator's drain."""

from collections.abc import Iterator

from tenure.projections.folds.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas.events import DrainRequested, HostJoined, HostSilent, UndrainRequested
from tenure.schemas.hosts import HostSpec, find_name_fault
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_GPUS_PER_HOST
from tenure.schemas.units import Millis, format_duration, plural
from tenure.services.policy.endings import lose_runs


def join(cluster: Cluster, now: Millis, event: HostJoined) -> Iterator[d.Decision]:
    spec, known = event.host, cluster.hosts.get(event.host.name)
    if fault := find_name_fault(spec.name) or _size_fault(spec):
        yield d.Refuse(d.Refusal.INVALID, fault)
        return
    if known and known.spec == spec and known.lost is None:
        yield d.Refuse(d.Refusal.REPEATED, f"{spec.name} has joined already")
        return
    if known and _identity(known.spec) != _identity(spec):
        yield from _vacate(cluster, now, spec.name, f"{spec.name} came back changed")
    size = f"{plural(spec.gpus, 'GPU')} and {plural(spec.cpus, 'CPU')}"
    yield d.AddHost(spec, f"{'is back' if known else 'joined'} with {size}")


def lose(cluster: Cluster, now: Millis, event: HostSilent) -> Iterator[d.Decision]:
    if event.host not in cluster.hosts:
        yield _unknown(event.host)
    elif cluster.hosts[event.host].lost is not None:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is lost already")
    else:
        silence = f"silent for over {format_duration(cluster.config.policy.host_lost_after)}"
        yield d.LoseHost(event.host, silence)
        yield from _vacate(cluster, now, event.host, f"{event.host} was {silence}")


def drain(cluster: Cluster, now: Millis, event: DrainRequested) -> Iterator[d.Decision]:
    if event.host not in cluster.hosts:
        yield _unknown(event.host)
    elif cluster.hosts[event.host].drain is not None:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is draining or drained already")
    else:
        reason = f"drained by {event.by}" + (f": {event.reason}" if event.reason else "")
        yield d.Drain(event.host, reason)
        yield from _end_promises(cluster, event.host, f"{event.host} was {reason}")


def undrain(cluster: Cluster, now: Millis, event: UndrainRequested) -> Iterator[d.Decision]:
    if event.host not in cluster.hosts:
        yield _unknown(event.host)
    elif cluster.hosts[event.host].drain is None:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is not drained")
    else:
        yield d.Undrain(event.host, f"given back by {event.by}")


def _vacate(cluster: Cluster, now: Millis, host: str, reason: str) -> Iterator[d.Decision]:
    yield from _end_promises(cluster, host, reason)
    yield from lose_runs(cluster, now, host, reason)


def _end_promises(cluster: Cluster, host: str, reason: str) -> Iterator[d.Decision]:
    for job in cluster.reserved_on(host):
        yield d.Unreserve(job.id, f"its promise ended because {reason}")


def _identity(spec: HostSpec) -> tuple[str, int, int]:
    """If any of this changes, nothing that the host held or promised can be counted on."""
    return spec.agent, spec.gpus, spec.cpus


def _size_fault(spec: HostSpec) -> str | None:
    if 0 <= spec.gpus <= MAX_GPUS_PER_HOST and 1 <= spec.cpus <= MAX_CPUS_PER_HOST:
        return None
    return (
        f"{spec.name} offers {spec.gpus} GPUs and {spec.cpus} CPUs. A host has 0 to "
        f"{MAX_GPUS_PER_HOST} GPUs and 1 to {MAX_CPUS_PER_HOST} CPUs."
    )


def _unknown(host: str) -> d.Refuse:
    return d.Refuse(d.Refusal.UNKNOWN, f"there is no host {host[:130]!r}. See `tenure hosts`.")
