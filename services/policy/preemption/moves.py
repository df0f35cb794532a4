"""Moves runs out of a waiting job's way: each is preempted only because it can start elsewhere."""

from functools import cached_property
from operator import attrgetter

from tenure.projections.state.allocations import ALL, Mask
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import Slots
from tenure.schemas import causes as c
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.units import NEVER, WHOLE
from tenure.services.policy import caps, tuning
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search, might_fit
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import Runs, is_spared

_id = attrgetter("id")


class Moves:
    """It caches which runs have room elsewhere, so make a new one after each decision."""

    def __init__(self, snapshot: PoolSnapshot, with_protected: bool = False) -> None:
        self.snapshot = snapshot
        self._latest = NEVER if with_protected else snapshot.now  # when protections must end

    def find(self, job: Job, eligible: Runs) -> Placement | None:
        """A placement whose victims are `eligible`, or else all have room to go to.

        It waits for no protection, since nothing would hold that room meanwhile.
        """
        snapshot = self.snapshot
        eligible = {
            id: run for id, run in eligible.items() if run.running.protected_until <= self._latest
        }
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
            in_way = snapshot.in_way_of(job, found.members, found.victims)
            moved = [run for run in in_way if run.id in movable]
            if (stuck := _first_without_room(snapshot, job, found, moved)) is None:
                return found
            del movable[stuck.id]
        return None

    @cached_property
    def _with_room(self) -> list[Job]:
        """The unprotected runs of which any one could start again at once."""
        snapshot, found, has_room = self.snapshot, [], {}
        budgeted = (runs for budget, runs in snapshot.pool.running.items() if budget != ROOT)
        for run in sorted((run for runs in budgeted for run in runs.values()), key=_id):
            if run.running.protected_until > self._latest or not run.request.requeue:
                continue
            if (key := (run.shape, run.pools, snapshot.shortest_stay_of(run))) not in has_room:
                has_room[key] = _take_room(snapshot, run, {})
            if has_room[key] and not (
                is_spared(snapshot, run)
                or caps.why_out_of_hours(snapshot.cluster, run, snapshot.now)
            ):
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
    snapshot: PoolSnapshot, job: Job, placement: Placement, runs: list[Job]
) -> Job | None:
    """Finds each run a place, the largest first, beside the placement and the runs before it."""
    taken = {slots: each.mask for slots, each in snapshot.pool.allocations(job, placement.members)}
    for other in _also_need_room(snapshot, job):
        _take_room(snapshot, other, taken)
    largest_first = sorted(runs, key=lambda run: (-run.parts, run.id))
    return next((run for run in largest_first if not _take_room(snapshot, run, taken)), None)


def _also_need_room(snapshot: PoolSnapshot, job: Job) -> list[Job]:
    """The runs that are being moved already, and the queued jobs that are about to start."""
    cluster, ids = snapshot.cluster, set()
    for pool in cluster.pools_for(job.request.gpus):
        grounds = (
            each for other in pool.reserved.values() for each in other.reserved.grounds.items()
        )
        moved = (cluster.live.get(id) for id, ground in grounds if isinstance(ground, c.Moved))
        ids |= {run.id for run in moved if run and run.run}
        for shape, by_budget in pool.budgeted.by_shape.items():
            if might_fit(pool, pool.spare, shape):
                queues = (queue for by_user in by_budget.values() for queue in by_user.values())
                heads = (queue.by_rank[0] for queue in queues)
                ids |= {
                    each.id for each in heads if not caps.why_blocked(cluster, each, snapshot.now)
                }
    return [cluster.jobs[id] for id in sorted(ids - {job.id})]


def _take_room(snapshot: PoolSnapshot, run: Job, taken: dict[Slots, Mask]) -> bool:
    for pool in snapshot.cluster.choices_of(run):
        search = Search(snapshot.of(pool), run, avoided=taken)
        if room := search.free() or search.spare():
            # A search does not see the CPUs, memory and devices of runs that have yet to move.
            for slots, each in pool.allocations(run, room.members):
                is_alone = each.needs.millicpus or each.needs.memory_mib or each.needs.devices
                taken[slots] = taken.get(slots, 0) | (ALL if is_alone else each.mask)
            return True
    return False
