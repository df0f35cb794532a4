"""The runs with no GPU that a job may preempt in order to take a host.

Their standings are of CPU time, and cannot be compared with the job's. So it may preempt any of
them once unprotected, as a drain does.
"""

from tenure.projections.state.jobs import Job
from tenure.services.policy.placement.layouts import hosts_taken_for
from tenure.services.policy.pool_snapshot import PoolSnapshot


def cpu_runs_for(snapshot: PoolSnapshot, job: Job, with_protected: bool) -> dict[int, Job]:
    return {
        id: run.job
        for slots in hosts_taken_for(snapshot.pool, job)
        for id, run in slots.twin.running.items()
        if with_protected or run.job.running.protected_until <= snapshot.now
    }
