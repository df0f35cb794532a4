"""Takes working hosts out of service for idle checks, at the least cost to jobs.

Nothing is known to be wrong with these hosts. So none is taken that has a reservation, or a run
that would lose its work, and only a few are out at once.
"""

from collections import Counter
from collections.abc import Iterable

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.hosts import Cause
from tenure.schemas.units import Millis
from tenure.services.policy.hosts.check_results import is_fit_to_check
from tenure.services.policy.plan import Plan
from tenure.services.policy.suspects import hosts_drained_for, max_drains, require_idle_checks

HOSTS_PER_PERIODIC_CHECK = 20  # One host of a pool in this many may be out, and at least one.


def take_out_due_hosts(plan: Plan) -> None:
    """A host that is due is taken once it is empty. Half an interval later, it is emptied."""
    cluster, health = plan.cluster, plan.cluster.config.health
    interval, checks = health.idle_check_interval, len(health.idle_checks + health.pair_checks)
    if not (interval and checks):
        return
    if hosts_drained_for(cluster, Cause.FAULT, Cause.SUSPECT) >= max_drains(cluster):
        return  # A host that failed could not be repaired.
    hosts = cluster.hosts.values()
    sizes = Counter(host.spec.pool for host in hosts)
    out = Counter(h.spec.pool for h in hosts if Cause.CHECK in h.drains and is_fit_to_check(h))

    def has_room(host: Host) -> bool:
        return out[host.spec.pool] < max(1, sizes[host.spec.pool] // HOSTS_PER_PERIODIC_CHECK)

    def is_due(host: Host) -> bool:
        if cluster.running_on(host.spec.name):
            return plan.is_due(host.checked_at + interval + interval // 2)
        return len(host.check_results) < checks or plan.is_due(host.checked_at + interval)

    for host in cheapest_to_empty(cluster, plan.now, filter(is_due, filter(has_room, hosts))):
        if has_room(host) and not plan.is_full():
            why = c.ChecksDue(c.Occasion.INTERVAL)
            plan.make_all(require_idle_checks(cluster, host.spec.name, why))
            out[host.spec.pool] += 1


def cheapest_to_empty(cluster: Cluster, now: Millis, hosts: Iterable[Host]) -> list[Host]:
    """Those that may be taken: first the soonest empty, then those with the narrowest runs."""

    def cost(host: Host) -> tuple[Millis, int, Millis, int]:
        gpus = sum(job.request.gpus for job in cluster.running_on(host.spec.name))
        return empty_at(cluster, now, host), gpus, host.checked_at, host.number

    return sorted((host for host in hosts if _may_be_taken(cluster, host)), key=cost)


def empty_at(cluster: Cluster, now: Millis, host: Host) -> Millis:
    return max((job.gone_by(now) for job in cluster.running_on(host.spec.name)), default=now)


def _may_be_taken(cluster: Cluster, host: Host) -> bool:
    name = host.spec.name
    if not host.ready or host.is_sick or host.maintenance or cluster.reserved_on(name):
        return False
    jobs = cluster.running_on(name)
    return not jobs or (not cluster.config.health.wait_for_jobs and all(map(_keeps_its_work, jobs)))


def _keeps_its_work(job: Job) -> bool:
    return job.request.requeue and (job.is_known_to_save or job.running.dump_time > 0)
