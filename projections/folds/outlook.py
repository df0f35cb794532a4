"""The outlook of a reservation: who is still in its way, and until when."""

from collections.abc import Mapping

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.slots import Slots
from tenure.projections.folds.stakes import Mask
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import Millis


class Outlook(Frozen, frozen=True):
    job: Job
    start_by: Millis
    hosts: Mask
    clear: bool  # nobody is in the way
    clear_by: Millis  # when the last protection in the way will have ended, and its grace
    holders: list[Job]  # the runs in the way that have not been told to leave, by id
    grace: Millis  # the longest among those
    is_clearing: bool  # some run in the way has been told to leave
    lent_until: Millis  # Others may use its slots if they can be gone by then.


def outlook_of(job: Job, hosts: Mapping[str, Slots]) -> Outlook:
    numbers, runs, ends = 0, {}, []
    for member in job.promise.members:
        slots = hosts[member.host]
        numbers |= 1 << slots.number
        claim, is_plain = slots.claims[job.id], not (slots.has_amounts or job.promise.victims)
        for holder in slots.holders.values():
            if holder.mask & claim.mask if is_plain else holder.is_in_way_of(claim):
                runs[holder.job.id] = holder.job
        for other in slots.claims.values() if len(slots.claims) > 1 else ():
            # A backfilled job that waits for its own victims goes first.
            start_by = other.job.promise.start_by
            if start_by < job.promise.start_by and other.clashes_with(claim):
                ends.append(start_by + other.job.min_runtime + other.job.grace)
    ends += [run.gone_by(0) for run in runs.values()]
    holders = [runs[id] for id in sorted(runs) if runs[id].running.notice is None]
    grace = max((holder.grace for holder in holders), default=0)
    start_by, clear_by = job.promise.start_by, max(ends, default=0)
    is_clearing, lent_until = len(holders) < len(runs), min(start_by - LAUNCH_ALLOWANCE, clear_by)
    return Outlook(
        job, start_by, numbers, not ends, clear_by, holders, grace, is_clearing, lent_until
    )
