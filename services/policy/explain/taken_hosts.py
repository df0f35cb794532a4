"""Why a job waits where one job takes a whole host: that job, or one that has no GPU."""

from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import Slots
from tenure.schemas.wording import first_few
from tenure.services.policy.placement.layouts import fits_ready_hosts, suited_hosts
from tenure.services.policy.pool_snapshot import PoolSnapshot


def describe_taken(snapshot: PoolSnapshot, job: Job) -> str:
    """A clause on the hosts that would suit a job with no GPU, and that other jobs take."""
    if not (taken := _taken(snapshot, job)):
        return ""
    other = min(taken[0].taken_by, key=lambda each: each.run is None)
    has = "has" if other.run else "is promised"
    words = f"job {other.id} {has} all of {taken[0].host}, with its CPUs and memory"
    if len(taken) > 1:
        words += f", and the same holds for {first_few([slots.host for slots in taken[1:]])}"
    return words


def needs_taken_hosts(snapshot: PoolSnapshot, job: Job) -> bool:
    taken = tuple(slots.host for slots in _taken(snapshot, job))
    return bool(taken) and not fits_ready_hosts(snapshot.pool, job, without=taken)


def describe_cpu_jobs(slots: Slots, job: Job) -> str | None:
    """A clause on the jobs with no GPU that are in the way of one that would take this host."""
    ids = sorted(slots.twin.running | slots.twin.reserved) if slots.is_taken_for(job) else []
    if not ids:
        return None
    who = f"job {ids[0]} has" if len(ids) == 1 else f"jobs {first_few(ids)} have"
    return f"{who} CPUs and memory there that it needs"


def _taken(snapshot: PoolSnapshot, job: Job) -> list[Slots]:
    hosts = () if job.request.gpus else suited_hosts(snapshot.pool, job)
    return [slots for slots in hosts if slots.ready and slots.taken_by]
