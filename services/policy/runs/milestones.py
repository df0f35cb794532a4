"""What hosts report of a run that goes on: endpoints that listen, and a leader that is done."""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.events import MilestonesReached
from tenure.schemas.jobs import Milestones
from tenure.schemas.units import Millis
from tenure.services.policy.runs.run_exit import leader_of, stop_if_leader_succeeded


def reached(cluster: Cluster, now: Millis, event: MilestonesReached) -> Iterator[d.Decision]:
    job, host = cluster.jobs.get(event.job), event.host
    run = job.run if job and job.runs == event.run else None
    if not (job and run) or host not in run.hosts or host in run.left:
        reason = f"run {event.run} of job {event.job} is not running there"
        yield d.Refuse(d.Refusal.REPEATED, reason)
        return
    before, told = run.milestones_on.get(host, Milestones()), event.milestones
    here = [e.name for e in (run.rendezvous.endpoints if run.rendezvous else ()) if e.host == host]
    listening = tuple(name for name in here if name in (*before.listening, *told.listening))
    leader, leader_hosts = leader_of(job)
    has_succeeded = before.leader_succeeded or (told.leader_succeeded and host in leader_hosts)
    if (after := Milestones(listening, has_succeeded)) == before:
        yield d.Refuse(d.Refusal.REPEATED, f"that is known of job {job.id} already")
        return
    why = c.LeaderSucceeded(leader) if has_succeeded else c.Listening(host, listening)
    yield d.NoteMilestones(job.id, job.runs, host, after, why)
    yield from stop_if_leader_succeeded(job)
