"""The outlook of a reservation: who is still in its way, and until when."""

from collections.abc import Mapping
from typing import NamedTuple

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.slots import Mask, Slots
from tenure.schemas.units import Millis


class Outlook(NamedTuple):
    hosts: Mask
    clear: bool  # nobody is in the way
    clear_by: Millis  # when the last protection in the way will have ended, and its grace
    holders: list[Job]  # the runs in the way that have not been told to leave, by id
    grace: Millis  # the longest among those
    is_clearing: bool  # some run in the way has been told to leave


def outlook_of(job: Job, hosts: Mapping[str, Slots]) -> Outlook:
    numbers, runs, ends = 0, {}, []
    for member in job.promise.members:
        slots = hosts[member.host]
        numbers |= 1 << slots.number
        wanted = slots.claims[job.id][1]
        for holder, mask in slots.holders.values():
            if mask & wanted:
                runs[holder.id] = holder
        for other, mask in slots.claims.values():
            # A backfilled job that waits for its own victims goes first.
            if mask & wanted and other.promise.start_by < job.promise.start_by:
                ends.append(other.promise.start_by + other.min_runtime + other.grace)
    ends += [run.gone_by(0) for run in runs.values()]
    holders = [runs[id] for id in sorted(runs) if runs[id].running.notice is None]
    grace = max((holder.grace for holder in holders), default=0)
    return Outlook(
        numbers, not ends, max(ends, default=0), holders, grace, len(holders) < len(runs)
    )
