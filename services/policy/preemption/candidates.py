"""Finds a placement for a job by preempting budgeted runs.

It gathers the runs that the job may preempt, from the budget furthest over its share down, and
hands them to the placement search, which picks the victims among them.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import tee

from msgspec.structs import replace

from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.config.cluster import ROOT
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import hosts_taken_for, is_gang
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.cap_victims import victims_for_caps
from tenure.services.policy.preemption.eligibility import Eligibility, Runs, is_spared
from tenure.services.policy.preemption.moves import Moves

RunsOf = Callable[[str], Runs]  # those runs of a budget that are to be considered
Cause = Callable[[Job], c.PreemptionGround | None]


class Candidates:
    """A pool's candidates for preemption. It caches them, so make a new one after each decision."""

    def __init__(self, snapshot: PoolSnapshot) -> None:
        self.snapshot = snapshot
        self._unprotected: dict[str, Runs] = {}
        self._moves = Moves(snapshot)

    def find(self, job: Job) -> Placement | None:
        """It counts on runs that are still protected only if the job may have a reservation."""
        return self.find_among(job, self.running if self.may_reserve(job) else self.unprotected)

    def find_among(self, job: Job, runs_of: RunsOf, beside: Runs | None = None) -> Placement | None:
        """`beside` are runs that it is already known to be allowed to preempt."""
        eligibility = Eligibility(self.snapshot, job)
        known = {**(beside or {}), **self._cpu_runs(job, runs_of == self.running)}
        by_budget, again = tee(self._eligible(eligibility, runs_of))
        if found := _search(Search(self.snapshot, job), by_budget, known):
            return self._with_grounds(found, eligibility.cause)
        eligible = known | {id: run for runs in again for id, run in runs.items()}
        found = self._moves.find(job, eligible)

        def cause(run: Job) -> c.PreemptionGround | None:
            return eligibility.cause(run) if run.id in eligible else c.Moved()

        return found and self._with_grounds(found, cause)

    def find_under_caps(self, job: Job, among: Runs | None = None) -> Placement | None:
        """It finds room under each cap on GPUs, and also the GPUs: best those of the same victims.

        With `among`, it preempts only those runs, as it is already known to be allowed to.
        """
        snapshot, cluster = self.snapshot, self.snapshot.cluster
        may_wait = among is not None or self.may_reserve(job)
        if (victims := victims_for_caps(snapshot, job, among, may_wait)) is None:
            return None
        runs = {id: cluster.jobs[id] for id in victims}
        here = {
            id: run
            for id, run in {**runs, **(among or {})}.items()
            if run.pool == snapshot.pool.name
        }
        found = Search(snapshot, job).preempting(here)
        if not found and among is None:
            found = self.find_among(job, self.running if may_wait else self.unprotected, here)
        if not (found and runs):
            return found
        ready = max(found.ready, *(run.gone_by(snapshot.now) for run in runs.values()))
        hosts = (snapshot.pool.hosts[member.host] for member in found.members)
        if not all(snapshot.has_time_for(slots, job, ready) for slots in hosts):
            return None
        grounds = {**found.grounds, **{id: each for id, each in victims.items() if each}}
        return replace(found, ready=ready, is_free=False, cap_victims=tuple(runs), grounds=grounds)

    def find_in_debug_lane(self, job: Job) -> Placement | None:
        """A debug job may preempt any unprotected run but a gang, whatever the standings."""
        search = Search(self.snapshot, job, in_debug_lane=True)
        if room := search.free() or search.spare():
            return room
        found = _search(search, map(self._open_to_debug_jobs, self._highest_standing_first), {})
        return found and self._with_grounds(found, lambda _: c.PreemptorInDebugLane())

    def all_eligible(self, job: Job) -> Runs:
        by_budget = self._eligible(Eligibility(self.snapshot, job), self.running)
        return {id: run for runs in by_budget for id, run in runs.items()}

    def may_reserve(self, job: Job) -> bool:
        """A reservation may hold GPUs for hours while standings move on, so only a few are made.

        A gang does not count those of wider jobs, which would shut it out for days.
        """
        waiting = self._waiting_for_protection
        if is_gang(self.snapshot.pool, job.shape):
            waiting = [other for other in waiting if other.parts <= job.parts]
        return len(waiting) < tuning.MAX_RESERVATIONS

    def running(self, budget: str) -> Runs:
        return self.snapshot.pool.running[budget]

    def unprotected(self, budget: str) -> Runs:
        if (found := self._unprotected.get(budget)) is None:
            now, runs = self.snapshot.now, self.running(budget).items()
            found = {id: job for id, job in runs if job.running.protected_until <= now}
            self._unprotected[budget] = found
        return found

    def _open_to_debug_jobs(self, budget: str) -> Runs:
        return {
            id: run
            for id, run in self.unprotected(budget).items()
            if len(run.running.members) == 1
            and (run.runs == 1 or not is_spared(self.snapshot, run))
        }

    def _cpu_runs(self, job: Job, with_protected: bool) -> Runs:
        """The runs with no GPU on hosts that the job would take whole.

        Their standings are of CPU time, and cannot be compared with the job's. So it may preempt
        any of them once unprotected, as a drain does.
        """
        return {
            id: run.job
            for slots in hosts_taken_for(self.snapshot.pool, job)
            for id, run in slots.twin.running.items()
            if with_protected or run.job.running.protected_until <= self.snapshot.now
        }

    def _with_grounds(self, placement: Placement, cause: Cause) -> Placement:
        runs = self.snapshot.in_way_of(placement.members, placement.victims)
        causes = ((run.id, cause(run)) for run in runs if not run.yields)
        return replace(placement, grounds={id: each for id, each in causes if each})

    def _eligible(self, eligibility: Eligibility, runs_of: RunsOf) -> Iterator[Runs]:
        """The runs that the job may preempt, one budget at a time.

        After many budgets in a row that are under their share and yield nothing, only the job's
        own is still asked. Those over their share are all asked, as their ancestors decide.
        """
        own, misses, accounts = eligibility.job.budget, 0, self.snapshot.pool.ledger.accounts
        for budget in self._highest_standing_first:
            if (misses < tuning.BUDGETS_ASKED or budget == own) and runs_of(budget):
                victims = eligibility.victims(budget, runs_of(budget))
                if victims and budget != own:
                    misses = 0
                elif self.snapshot.standing(accounts[budget]) < 1:
                    misses += 1
                if victims:
                    yield victims

    @cached_property
    def _highest_standing_first(self) -> list[str]:
        pool, standing = self.snapshot.pool, self.snapshot.standing
        budgets = (name for name, runs in pool.running.items() if runs and name != ROOT)
        return sorted(budgets, key=lambda name: (-standing(pool.ledger.accounts[name]), name))

    @cached_property
    def _waiting_for_protection(self) -> list[Job]:
        return [each.job for each in self.snapshot.pool.reservation_statuses() if each.victims]


def _search(search: Search, by_budget: Iterator[Runs], beside: Runs) -> Placement | None:
    """In a large pool the first few budgets are usually enough. If not, it doubles the runs."""
    runs, slots = dict(beside), 0
    enough = max(tuning.SLOTS_IN_FIRST_SEARCH, 2 * search.job.width)
    for more in by_budget:
        if slots > enough:
            if placement := search.preempting(runs):
                return placement
            enough = 2 * slots
        runs.update(more)
        slots += sum([run.width for run in more.values()])
    return search.preempting(runs) if runs else None
