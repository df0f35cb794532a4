"""Where a job waits: with the reserved, with the deferred, held or gated, or in the queues."""

from bisect import bisect_left, insort

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.counts import count_down
from tenure.projections.folds.jobs import Job
from tenure.schemas.jobs import JobState


def start_waiting(cluster: Cluster, job: Job) -> None:
    cluster.waiting[job.budget] += 1
    if job.reservation is not None:
        cluster.pool_of(job).claim(job)
        return
    job.pool = job.pools[0]
    set_alarm(cluster, job)
    for pool in cluster.choices_of(job) if job.is_in_line else ():
        pool.enqueue(job)


def stop_waiting(cluster: Cluster, job: Job) -> None:
    if job.state is not JobState.QUEUED:
        return  # Its run has just been released.
    count_down(cluster.waiting, job.budget)
    if job.reservation is not None:
        cluster.pool_of(job).unclaim(job)
    clear_alarm(cluster, job)
    for pool in cluster.choices_of(job) if job.is_in_line else ():
        pool.dequeue(job)


def set_alarm(cluster: Cluster, job: Job) -> None:
    if (time := job.alarm) is not None:
        insort(cluster.alarms, (time, job.id))


def clear_alarm(cluster: Cluster, job: Job) -> None:
    if (time := job.alarm) is not None:
        del cluster.alarms[bisect_left(cluster.alarms, (time, job.id))]
