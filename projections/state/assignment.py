"""A host's view of the cluster: the runs that it should hold."""

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import Policy
from tenure.schemas.decisions import Place
from tenure.schemas.hosts import AssignedRun, Assignment, Care
from tenure.schemas.units import SECOND, Millis

HEARTBEATS_PER_LIMIT = 5
LONGEST_HEARTBEAT_GAP = 15 * SECOND


def assignment_of(cluster: Cluster, host: str, origin: str, step: int) -> Assignment:
    known = cluster.hosts.get(host)
    is_awaited = host in cluster.fleet.grown_hosts
    running = cluster.running_on(host) if known else []
    return Assignment(
        cluster=origin,
        step=step,
        joined=known.spec if known and known.lost is None else None,
        runs=tuple(_part(job, host) for job in running if host not in job.running.left),
        heartbeat_every=heartbeat_gap(cluster.config.policy),
        health=cluster.config.health.without_webhook(),
        usage=cluster.config.usage,
        care=_care(known) if known else Care(),
        given_back=not known and cluster.config.is_tiers_name(host) and not is_awaited,
        lost_runs=known.lost_runs if known else (),
    )


def heartbeat_gap(policy: Policy) -> Millis:
    return min(policy.host_lost_after // HEARTBEATS_PER_LIMIT, LONGEST_HEARTBEAT_GAP)


def part_of(place: Place, host: str) -> AssignedRun:
    hosts = tuple(member.host for member in place.members)
    member = place.members[hosts.index(host)]
    return AssignedRun(
        *(place.job, place.run, member.gpus, hosts, place.min_runtime, place.grace),
        lease_term=place.lease_term,
        gpu_part=member.gpu_part,
        millicpus=member.millicpus,
        memory_mib=member.memory_mib,
        devices=member.devices,
        rendezvous=place.rendezvous,
        lost_on=place.lost_on,
        fence_delay=place.fence_delay,
    )


def _care(host: Host) -> Care:
    repairing = host.repair.command if host.repair else None
    return Care(host.condition, host.repairs, repairing, host.avoided, host.site_checks)


def _part(job: Job, host: str) -> AssignedRun:
    run = job.running
    terms = (
        job.min_runtime,
        job.grace,
        "",
        run.lease_term,
        run.rendezvous,
        run.lost_on,
        run.fence_delay,
    )
    placed = part_of(Place(job.id, run.number, run.members, *terms), host)
    return replace(placed, order=run.order, idle=host in run.idle_on)
