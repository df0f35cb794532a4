"""Answers about hosts: joining, falling silent, and GPUs that something else keeps busy."""

from collections.abc import Iterable, Iterator

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.slots import mask_of
from tenure.schemas import decisions as d
from tenure.schemas.events import GpusBusy, HostJoined, HostSilent
from tenure.schemas.hosts import HostSpec, find_name_fault
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_GPUS_PER_HOST
from tenure.schemas.units import Millis, format_duration, plural
from tenure.services.policy.details import with_detail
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
    if cluster.hosts[event.host].lost is not None:
        yield d.Refuse(d.Refusal.REPEATED, f"{event.host} is lost already")
    else:
        silence = f"silent for over {format_duration(cluster.config.policy.host_lost_after)}"
        yield d.LoseHost(event.host, silence)
        yield from _vacate(cluster, now, event.host, f"{event.host} was {silence}")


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
        claims = cluster.gpus.hosts[event.host].claims
        crossed = [claims[id][0] for id in sorted(claims) if claims[id][1] & mask_of(gpus)]
        yield from end_promises(crossed, f"on {event.host}, {which} busy outside any run")


def end_promises(jobs: Iterable[Job], because: str) -> Iterator[d.Decision]:
    for job in jobs:
        yield d.Unreserve(job.id, f"its promise ended because {because}")


def _vacate(cluster: Cluster, now: Millis, host: str, reason: str) -> Iterator[d.Decision]:
    yield from end_promises(cluster.reserved_on(host), reason)
    yield from lose_runs(cluster, now, host, reason)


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
