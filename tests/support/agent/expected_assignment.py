"""What a host's assignment must be, read off the cluster's state and not folded from decisions."""

from tenure.projections.state.assignment import heartbeat_gap
from tenure.schemas.assignment import AssignedCheck, AssignedRun, Assignment, HealthAssignment
from tenure.schemas.jobs import Milestones
from tenure.schemas.quiet import Quiet, Stall


def expected_assignment(cluster, host):
    """It has no cluster id and no step."""
    known, config = cluster.hosts.get(host), cluster.config
    running = cluster.running_on(host) if known else []
    return Assignment(
        cluster="",
        step=0,
        joined=known.spec if known and known.lost is None else None,
        runs=tuple(_run_on(host, job) for job in running if host not in job.running.left),
        heartbeat_every=heartbeat_gap(config.policy),
        health=config.health.without_webhook(),
        usage=config.usage,
        suspend=config.suspend,
        care=_care(known) if known else HealthAssignment(),
        given_back=not known
        and config.is_tier_host(host)
        and host not in cluster.fleet.grown_hosts,
        lost_runs=known.lost_runs if known else (),
    )


def _care(host):
    repairing = host.repair.command if host.repair else None
    check = None if host.has_passed_its_part else host.check
    checking = check and AssignedCheck(check.number, check.check, check.command, check.pairing)
    return HealthAssignment(
        host.condition, host.repairs, repairing, host.avoided, host.site_checks, checking
    )


def _run_on(host, job):
    run = job.running
    member = run.members[run.hosts.index(host)]
    amounts = "gpus", "gpu_part", "millicpus", "memory_mib", "devices", "roles"
    return AssignedRun(
        job=job.id,
        run=run.number,
        hosts=run.hosts,
        min_runtime=job.min_runtime,
        grace=job.grace,
        order=run.order,
        lease_term=run.lease_term,
        idle=host in run.idle_on,
        quiet=run.quiet_on.get(host, Quiet()),
        stalled_on=tuple(sorted(h for h, q in run.quiet_on.items() if q.stall is not Stall.NONE)),
        left=tuple(sorted(run.left)),
        rendezvous=run.rendezvous,
        lost_on=run.lost_on,
        fence_delay=run.fence_delay,
        is_extended=run.is_extended,
        extended_limit=job.request.time_limit if run.is_extended else None,
        dump_time=run.dump_time,
        always_suspends=run.always_suspends,
        image=run.image,
        milestones=run.milestones_on.get(host, Milestones()),
        **{name: getattr(member, name) for name in amounts},
    )
