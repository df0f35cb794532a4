"""The steps of the cycle that start waiting jobs, from the debug lane down to unallocated work."""

from collections import Counter

from tenure.projections.folds.jobs import Job
from tenure.schemas.config import ROOT
from tenure.schemas.decisions import Preempt
from tenure.services.policy import lane, tuning
from tenure.services.policy.moves import take
from tenure.services.policy.order import best_first
from tenure.services.policy.plan import Plan
from tenure.services.policy.rights import Rights, is_patient
from tenure.services.policy.search import Search, Spot, might_fit
from tenure.services.policy.view import View
from tenure.services.policy.tuning import X


def start_debug_jobs(plan: Plan, view: View) -> None:
    if not view.pool.debug:
        return
    for job in best_first(plan, view, view.pool.debug, lambda width: True):
        if lane.find_bar(view, job) is None and (spot := find_lane_spot(view, job)):
            take(plan, view, job, spot, "in the debug lane")


def find_lane_spot(view: View, job: Job) -> Spot | None:
    search = Search(view, job, may_use_room=True)
    if spot := search.free() or search.spare():
        return spot
    runs = (run for runs in view.pool.running.values() for run in runs.values())
    unprotected = (run for run in runs if run.running.protected_until <= view.now)
    return search.taking({run.id: run for run in unprotected if len(run.running.members) == 1})


def start_by_standing(plan: Plan, view: View) -> None:
    pool = view.pool
    if not pool.budgeted:
        return
    arrivals = (plan.cluster.jobs[id] for id in plan.arrivals)
    arrived = {job.width for job in arrivals if job.run is None and job.min_runtime and job.reservation is None and not is_patient(view, job)}
    searches: Counter[str] = Counter()
    no_room: dict[int, int] = {}
    made = len(plan.decisions)

    def wanted(width: int) -> bool:
        return plan.is_review or width in arrived or might_fit(view, pool.spare, width)

    for job in best_first(plan, view, pool.budgeted, wanted):
        spot = None
        if job.min_runtime < no_room.get(job.width, 1 << 62):
            search = Search(view, job)
            spot = search.free() or (search.spare() if view.account_of(job).share else None)
            if not spot:
                no_room[job.width] = job.min_runtime
        if not spot and (plan.is_review or job.id in plan.arrivals) and not is_patient(view, job):
            if searches[job.budget] < tuning.MAX_SEARCHES_PER_BUDGET:
                spot = find_claim(view, job)
                searches[job.budget] += not spot
        if spot:
            take(plan, view, job, spot, "by standing")


def find_claim(view: View, job: Job) -> Spot | None:
    pool = view.pool
    if not view.account_of(job).share:
        return None
    victims = Rights(view, job).victims()
    promised = [other for other in pool.reserved.values() if pool.outlook(other).holders]
    if len(promised) >= tuning.MAX_PROMISES or sum(o.budget == job.budget for o in promised) >= X.get("PERB", 99):
        victims = {id: run for id, run in victims.items() if run.running.protected_until <= view.now}
    return Search(view, job).taking(victims)


def refill_debug_lane(plan: Plan, view: View) -> None:
    pool, room = view.pool, view.room
    pair = min(room, tuning.DEBUG_GPUS)
    while pool.free.open.total < room or pool.free.open.most() < pair:
        coming: Counter[str] = Counter()
        for run in pool.stopping.values():
            for slots, mask in pool.masks(run.running.members):
                if slots.ready:
                    coming[slots.host] += (mask & ~slots.claimed).bit_count()
        short = room - pool.free.open.total - coming.total()
        paired = pool.free.open.most() >= pair or any(
            n + (pool.hosts[h].free & ~pool.hosts[h].claimed).bit_count() >= pair for h, n in coming.items())
        if short <= 0 and paired:
            return
        best = None
        for run in pool.running[ROOT].values():
            if len(run.running.members) == 1:
                slots = pool.hosts[run.running.members[0].host]
                if slots.claimed or not slots.ready:
                    continue
                if not paired and slots.free.bit_count() + coming[slots.host] + run.width < pair:
                    if slots.spare.bit_count() < pair: continue
                    key = (2, run.width, slots.spare.bit_count(), run.id)
                else:
                    key = (run.width < short, run.width, slots.spare.bit_count(), run.id)
                if best is None or key < best[0]:
                    best = key, run
        if best is None or plan.is_full():
            return
        run = best[1]
        plan.make(Preempt(run.id, run.runs, run.running.hosts, None, "preempted to keep room in the debug lane"))


def fill_with_unallocated(plan: Plan, view: View) -> None:
    pool = view.pool
    if not pool.unallocated:
        return
    no_room: set[int] = set()

    def wanted(width: int) -> bool:
        if width in no_room or not might_fit(view, pool.free, width):
            return False
        line = min(pool.unallocated.by_width[width].items())[1] if False else next(iter(pool.unallocated.by_width[width].values()))
        if Search(view, line[0]).free():
            return True
        no_room.add(width)
        return False

    for job in best_first(plan, view, pool.unallocated, wanted):
        if spot := Search(view, job).free():
            take(plan, view, job, spot, "unallocated")
