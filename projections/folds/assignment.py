"""A host's view of the cluster: the runs that it should hold."""

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.schemas.hosts import AssignedRun, Assignment
from tenure.schemas.units import SECOND

HEARTBEATS_PER_LIMIT = 5
LONGEST_HEARTBEAT_GAP = 15 * SECOND


def assignment_of(cluster: Cluster, host: str, origin: str, step: int) -> Assignment:
    known = cluster.hosts.get(host)
    running = cluster.running_on(host) if known else []
    limit = cluster.config.policy.host_lost_after
    return Assignment(
        cluster=origin,
        step=step,
        joined=known.spec if known and known.lost is None else None,
        runs=tuple(_part(job, host) for job in running if host not in job.running.left),
        heartbeat_every=min(limit // HEARTBEATS_PER_LIMIT, LONGEST_HEARTBEAT_GAP),
    )


def _part(job: Job, host: str) -> AssignedRun:
    run, hosts = job.running, job.running.hosts
    gpus = run.members[hosts.index(host)].gpus
    return AssignedRun(job.id, run.number, gpus, hosts, job.min_runtime, job.grace, run.order)
