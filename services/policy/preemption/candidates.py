"""Finds a placement for a job by preempting budgeted runs.

It gathers the runs that the job may preempt, from the budget furthest over its share down, and
hands them to the placement search, which picks the victims among them.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import ROOT
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.cpu_runs import cpu_runs_for
from tenure.services.policy.preemption.eligibility import (
    Eligibility,
    Runs,
    is_spared,
    without_gangs,
)

RunsOf = Callable[[str], Runs]  # those runs of a budget that are to be considered


class Candidates:
    """A pool's candidates for preemption. It caches them, so make a new one after each decision."""

    def __init__(self, snapshot: PoolSnapshot) -> None:
        self.snapshot = snapshot
        self._running: dict[str, Runs] = {}
        self._unprotected: dict[str, Runs] = {}

    def find(self, job: Job) -> Placement | None:
        """It counts on runs that are still protected only if the job may have a reservation."""
        return self.find_among(job, self.running if self.may_reserve(job) else self.unprotected)

    def find_among(self, job: Job, runs_of: RunsOf, beside: Runs | None = None) -> Placement | None:
        """`beside` are runs that it is already known to be allowed to preempt."""
        beside = {**(beside or {}), **cpu_runs_for(self.snapshot, job, runs_of == self.running)}
        return _search(Search(self.snapshot, job), self._eligible(job, runs_of), beside)

    def find_in_debug_lane(self, job: Job) -> Placement | None:
        """A debug job may preempt any unprotected run but a gang, whatever the standings."""
        search = Search(self.snapshot, job, in_debug_lane=True)
        runs = (without_gangs(self.unprotected(budget)) for budget in self._highest_standing_first)
        return search.free() or search.spare() or _search(search, runs, {})

    def all_eligible(self, job: Job) -> Runs:
        return {id: run for runs in self._eligible(job, self.running) for id, run in runs.items()}

    def may_reserve(self, job: Job) -> bool:
        """A reservation may hold GPUs for hours while standings move on, so only a few are made."""
        if is_gang(self.snapshot.pool, job.shape):
            return self._reservations < tuning.MAX_RESERVATIONS
        return self._reservations < tuning.MAX_SINGLE_HOST_RESERVATIONS

    def running(self, budget: str) -> Runs:
        """Leaves out the runs that are spared."""
        if (found := self._running.get(budget)) is None:
            snapshot, runs = self.snapshot, self.snapshot.pool.running[budget].items()
            found = {id: job for id, job in runs if job.runs == 1 or not is_spared(snapshot, job)}
            self._running[budget] = found
        return found

    def unprotected(self, budget: str) -> Runs:
        if (found := self._unprotected.get(budget)) is None:
            now, runs = self.snapshot.now, self.running(budget).items()
            found = {id: job for id, job in runs if job.running.protected_until <= now}
            self._unprotected[budget] = found
        return found

    def _eligible(self, job: Job, runs_of: RunsOf) -> Iterator[Runs]:
        """The runs that the job may preempt, one budget at a time.

        After many budgets in a row that are under their share and yield nothing, only the job's
        own is still asked. Those over their share are all asked, as their ancestors decide.
        """
        eligibility, misses = Eligibility(self.snapshot, job), 0
        accounts = self.snapshot.pool.ledger.accounts
        for budget in self._highest_standing_first:
            if (misses < tuning.BUDGETS_ASKED or budget == job.budget) and runs_of(budget):
                victims = eligibility.victims(budget, runs_of(budget))
                if victims and budget != job.budget:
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
    def _reservations(self) -> int:
        """How many are still waiting for a protection to end."""
        return len([each for each in self.snapshot.pool.reservation_statuses() if each.victims])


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
