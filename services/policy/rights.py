"""Whose runs a waiting job may take once their protection ends, and on what ground."""

from enum import Enum, auto

from tenure.projections.folds.fair_share import DUE_UNITS, Account
from tenure.projections.folds.jobs import Job
from tenure.schemas.config import ROOT
from tenure.services.policy import shapes, tuning
from tenure.services.policy.tuning import X
from tenure.services.policy.view import View


def is_patient(view: View, job: Job) -> bool:
    """In a busy pool some run ends every few minutes, which spares a victim."""
    pool = view.pool
    if shapes.is_gang(pool, job.width) or view.has_waited(job, tuning.PATIENCE):
        return False
    return sum(map(len, pool.running.values())) >= tuning.BUSY_POOL_RUNS


def parting(ours: Account, theirs: Account) -> tuple[Account, Account]:
    return next((a, b) for a, b in zip(ours.path, theirs.path, strict=False) if a is not b)


class Rights:
    def __init__(self, view: View, job: Job) -> None:
        self.view = view
        self.job = job
        self.account = view.account_of(job)
        self.is_gang = shapes.is_gang(view.pool, job.width)

    def victims(self) -> dict[int, Job]:
        view, job = self.view, self.job
        found: dict[int, Job] = {}
        if not self.account.share:
            return found
        starved = self.is_starved()
        spares_gangs = not self.is_gang and not view.has_waited(job, tuning.LONG_WAIT if job.debug else tuning.PATIENCE_WITH_GANGS)
        for budget, runs in view.pool.running.items():
            if budget == ROOT or not runs:
                continue
            if starved:
                found |= runs
            elif budget == job.budget:
                found |= {id: run for id, run in runs.items() if self._over_colleague(run)}
            else:
                found |= self._over_budget(view.pool.ledger.accounts[budget], runs)
        if spares_gangs:
            return {id: run for id, run in found.items() if len(run.running.members) == 1}
        return found

    def is_starved(self) -> bool:
        waited = self.is_gang and self.view.has_waited(self.job, tuning.STARVED_AFTER)
        return waited and self._past(self.account, 0) < 1

    def _over_colleague(self, run: Job) -> bool:
        job, view = self.job, self.view
        if job.width > run.width and job.queued_since < run.queued_since and view.has_waited(job, X.get("OWN", 0)):
            return True
        lasted = view.now - run.running.start >= view.policy.scaled(tuning.LONG_WAIT)
        return lasted and view.has_waited(job, tuning.LONG_WAIT)

    def _over_budget(self, other: Account, runs: dict[int, Job]) -> dict[int, Job]:
        view, job = self.view, self.job
        ours, theirs = parting(self.account, other)
        gain = min(job.width * job.min_runtime, int(tuning.MOST_GAIN * view.policy.window * ours.due.rate / DUE_UNITS))
        by_past = self._past(theirs, 0) > self._past(ours, gain) + tuning.MARGIN
        if job.width * DUE_UNITS > ours.due.rate:
            return runs if by_past else {}
        by_standing = view.standing(theirs) > view.standing(ours, job.width) + tuning.MARGIN
        if by_past == by_standing:
            return runs if by_past else {}
        share = theirs.due.rate // DUE_UNITS
        return {id: run for id, run in runs.items() if (run.width > share) == by_past}

    def _past(self, account: Account, gain: int) -> float:
        now = self.view.now
        if not account.due.rate:
            return account.standing(now)
        due = account.due.history(now) + account.due.rate * account.due.window * X.get("PRIOR", 0.01)
        return (account.used.history(now) + X.get("GAINW", 22) * gain) * DUE_UNITS / due
