"""Moves runs out of a waiting job's way: each is preempted only because it can start elsewhere."""

from functools import cached_property
from operator import attrgetter

from tenure.projections.state.allocations import Mask
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import Slots, mask_of
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.units import WHOLE
from tenure.services.policy import tuning
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import Runs, is_spared

_WHOLE_HOST: Mask = -1
_id = attrgetter("id")


class Moves:
    """It caches which runs have room elsewhere, so make a new one after each decision."""

    def __init__(self, snapshot: PoolSnapshot) -> None:
        self.snapshot = snapshot

    def find(self, job: Job, eligible: Runs) -> Placement | None:
        """A placement whose victims are `eligible`, or else all have room to go to."""
        snapshot = self.snapshot
        if not _might_have_room(snapshot, job, eligible):
            return None
        # A run that would lose its work is moved only for a job that has waited half as long.
        most_lost = 2 * (snapshot.now - job.queued_since)
        movable = {
            run.id: run
            for run in self._with_room
            if run.id not in eligible and run.work_at_risk(snapshot.now) <= most_lost
        }
        search = Search(snapshot, job)
        for _ in range(tuning.MOVES_TRIED):
            if not (movable and (found := search.preempting({**eligible, **movable}))):
                break
            in_way = snapshot.in_way_of(found.members, found.victims)
            moved = [run for run in in_way if run.id in movable]
            if (stuck := _first_without_room(snapshot, found, moved)) is None:
                return found
            del movable[stuck.id]
        return None

    @cached_property
    def _with_room(self) -> list[Job]:
        """The unprotected runs of which any one could start again at once."""
        snapshot, found, has_room = self.snapshot, [], {}
        budgeted = (runs for budget, runs in snapshot.pool.running.items() if budget != ROOT)
        for run in sorted((run for runs in budgeted for run in runs.values()), key=_id):
            if run.running.protected_until > snapshot.now or not run.request.requeue:
                continue
            if (key := (run.shape, run.pools, snapshot.shortest_stay_of(run))) not in has_room:
                has_room[key] = _take_room(snapshot, run, {})
            if has_room[key] and not is_spared(snapshot, run):
                found.append(run)
        return found


def _might_have_room(snapshot: PoolSnapshot, job: Job, eligible: Runs) -> bool:
    """A move frees nothing, so the spare slots and the eligible runs must add up to the job."""
    spare = [pool.spare for pool in snapshot.cluster.pools_for(job.request.gpus)]
    if any(index.shared.total for index in spare):
        return True
    idle = WHOLE * sum(index.unreserved.total for index in spare)
    return idle > 0 and idle + sum(run.parts for run in eligible.values()) >= job.parts


def _first_without_room(
    snapshot: PoolSnapshot, placement: Placement, runs: list[Job]
) -> Job | None:
    """Finds each run a place, the largest first, beside the placement and the runs before it."""
    taken = {
        snapshot.pool.hosts[member.host]: mask_of(member.gpus or member.cpus)
        for member in placement.members
    }
    largest_first = sorted(runs, key=lambda run: (-run.parts, run.id))
    return next((run for run in largest_first if not _take_room(snapshot, run, taken)), None)


def _take_room(snapshot: PoolSnapshot, run: Job, taken: dict[Slots, Mask]) -> bool:
    needs = run.request.needs
    for pool in snapshot.cluster.choices_of(run):
        search = Search(snapshot.of(pool), run, avoided=taken)
        if room := search.free() or search.spare():
            # A search does not see the CPUs, memory and devices of runs that have yet to move.
            is_alone = needs.millicpus or needs.memory_mib or needs.devices
            for member in room.members:
                mask = _WHOLE_HOST if is_alone else mask_of(member.gpus or member.cpus)
                slots = pool.hosts[member.host]
                taken[slots] = taken.get(slots, 0) | mask
            return True
    return False
