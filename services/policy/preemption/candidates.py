"""Claims: the spots that a job can have only at the cost of budgeted runs."""

from collections.abc import Callable, Iterator
from functools import cached_property

from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import ROOT
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.placement.offers import Placement
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.eligibility import Eligibility, Runs, without_gangs

AtStake = Callable[[str], Runs]  # the runs of a budget that might be taken


class Candidates:
    """The runs at stake in a pool. It holds until the next decision."""

    def __init__(self, view: PoolSnapshot) -> None:
        self.view = view
        self._running: dict[str, Runs] = {}
        self._unprotected: dict[str, Runs] = {}

    def find(self, job: Job) -> Placement | None:
        return self.find_among(job, self.running if self.may_promise(job) else self.unprotected)

    def find_among(
        self, job: Job, at_stake: AtStake, beside: Runs | None = None
    ) -> Placement | None:
        return _taking(Search(self.view, job), self._victims(job, at_stake), beside or {})

    def find_in_lane(self, job: Job) -> Placement | None:
        """A debug job may take any unprotected run but a gang."""
        search = Search(self.view, job, in_lane=True)
        victims = (without_gangs(self.unprotected(budget)) for budget in self._most_served_first)
        return search.free() or search.spare() or _taking(search, victims, {})

    def all_victims(self, job: Job) -> Runs:
        return {id: run for runs in self._victims(job, self.running) for id, run in runs.items()}

    def may_promise(self, job: Job) -> bool:
        """A promise ties up GPUs on the standings of hours ago, so only a few are out at once."""
        most = (
            tuning.MAX_RESERVATIONS
            if is_gang(self.view.pool, job.shape)
            else tuning.MAX_SINGLE_HOST_RESERVATIONS
        )
        return self._promises_out < most

    def running(self, budget: str) -> Runs:
        """A restart is paid for at the start, so a run that has just had one is left to work."""
        if (found := self._running.get(budget)) is None:
            now, spared = self.view.now, self.view.policy.scaled(tuning.SPARED_AFTER_RESTART)
            found = self._running[budget] = {
                id: job
                for id, job in self.view.pool.running[budget].items()
                if job.runs == 1 or job.min_runtime >= spared or now - job.running.start >= spared
            }
        return found

    def unprotected(self, budget: str) -> Runs:
        if (found := self._unprotected.get(budget)) is None:
            now, runs = self.view.now, self.running(budget).items()
            found = {id: job for id, job in runs if job.running.protected_until <= now}
            self._unprotected[budget] = found
        return found

    def _victims(self, job: Job, at_stake: AtStake) -> Iterator[Runs]:
        """Once many in a row that are under their share owe it nothing, only its own is asked.

        Those over their share are all asked: what one of them owes depends on its parents.
        """
        rights, refusals = Eligibility(self.view, job), 0
        accounts = self.view.pool.ledger.accounts
        for budget in self._most_served_first:
            if (refusals < tuning.BUDGETS_ASKED or budget == job.budget) and at_stake(budget):
                victims = rights.victims(budget, at_stake(budget))
                if victims and budget != job.budget:
                    refusals = 0
                elif self.view.standing(accounts[budget]) < 1:
                    refusals += 1
                if victims:
                    yield victims

    @cached_property
    def _most_served_first(self) -> list[str]:
        accounts = self.view.pool.ledger.accounts
        budgets = (name for name, runs in self.view.pool.running.items() if runs and name != ROOT)
        return sorted(budgets, key=lambda name: (-self.view.standing(accounts[name]), name))

    @cached_property
    def _promises_out(self) -> int:
        return len([status for status in self.view.pool.reservation_statuses() if status.victims])


def _taking(search: Search, by_budget: Iterator[Runs], beside: Runs) -> Placement | None:
    """In a large pool the first few budgets mostly do. If not, twice as much is put at stake."""
    victims, at_stake = dict(beside), 0
    enough = max(tuning.SLOTS_IN_FIRST_SEARCH, 2 * search.job.width)
    for runs in by_budget:
        if at_stake > enough:
            if spot := search.taking(victims):
                return spot
            enough = 2 * at_stake
        victims.update(runs)
        at_stake += sum([run.width for run in runs.values()])
    return search.taking(victims) if victims else None
