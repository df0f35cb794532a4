"""Claims: the spots that a job can have only at the cost of budgeted runs."""

from functools import cached_property

from tenure.projections.folds.jobs import Job
from tenure.schemas.config import ROOT
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.placement.search import Search
from tenure.services.policy.placement.terms import Spot
from tenure.services.policy.rights import Rights, Runs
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
        most = (
            tuning.MAX_PROMISES if is_gang(self.view.pool, job.shape) else tuning.PROMISES_FOR_ANY
        )
        return self.promises_out < most

    @cached_property
    def promises_out(self) -> int:
        pool = self.view.pool
        return sum(bool(pool.outlook(job).holders) for job in pool.reserved.values())

    @cached_property
    def running(self) -> dict[str, Runs]:
        """A restart is paid for at the start, so a run that has just had one is left to work."""
        now, spared = self.view.now, self.view.policy.scaled(tuning.SPARED_AFTER_RESTART)
        at_stake = {
            budget: {
                id: job
                for id, job in runs.items()
                if job.runs == 1 or job.min_runtime >= spared or now - job.running.start >= spared
            }
            for budget, runs in self.view.pool.running.items()
            if budget != ROOT
        }
        return {budget: runs for budget, runs in at_stake.items() if runs}

    @cached_property
    def unprotected(self) -> dict[str, Runs]:
        now = self.view.now
        past = {
            budget: {id: job for id, job in runs.items() if job.running.protected_until <= now}
            for budget, runs in self.running.items()
        }
        return {budget: runs for budget, runs in past.items() if runs}
