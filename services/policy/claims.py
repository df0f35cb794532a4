"""Claims: the spots that a job can have only at the cost of budgeted runs."""

from functools import cached_property

from tenure.projections.folds.jobs import Job
from tenure.schemas.config import ROOT
from tenure.services.policy import shapes, tuning
from tenure.services.policy.rights import Rights, Runs
from tenure.services.policy.search import Search, Spot
from tenure.services.policy.view import View


class Claims:
    """The runs at stake in a pool. It holds until the next decision."""

    def __init__(self, view: View) -> None:
        self.view = view

    def find(self, job: Job) -> Spot | None:
        return self.find_among(job, self.running if self.may_promise(job) else self.unprotected)

    def find_among(self, job: Job, runs: dict[str, Runs]) -> Spot | None:
        victims = Rights(self.view, job).victims(runs)
        return Search(self.view, job).taking(victims) if victims else None

    def find_in_lane(self, job: Job) -> Spot | None:
        """A debug job may take any unprotected run but a gang."""
        search = Search(self.view, job, in_lane=True)
        if spot := search.free() or search.spare():
            return spot
        runs = (run for runs in self.unprotected.values() for run in runs.values())
        return search.taking({run.id: run for run in runs if len(run.running.members) == 1})

    def may_promise(self, job: Job) -> bool:
        """A promise ties up GPUs on the standings of hours ago, so only a few are out at once."""
        is_gang = shapes.is_gang(self.view.pool, job.width)
        return self.promises_out < (tuning.MAX_PROMISES if is_gang else tuning.PROMISES_FOR_ANY)

    @cached_property
    def promises_out(self) -> int:
        pool = self.view.pool
        return sum(bool(pool.outlook(job).holders) for job in pool.reserved.values())

    @cached_property
    def running(self) -> dict[str, Runs]:
        by_budget = self.view.pool.running
        return {budget: runs for budget, runs in by_budget.items() if runs and budget != ROOT}

    @cached_property
    def unprotected(self) -> dict[str, Runs]:
        now, found = self.view.now, dict[str, Runs]()
        for budget, runs in self.running.items():
            if ripe := {id: job for id, job in runs.items() if job.running.protected_until <= now}:
                found[budget] = ripe
        return found
