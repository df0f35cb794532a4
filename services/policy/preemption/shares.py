"""How budgets stand against their shares, as one waiting job's test of preemption sees them."""

from functools import cached_property
from typing import NamedTuple

from tenure.projections.fair_share.ledger import (
    BudgetAccount,
    over_due,
    standing_curve_of,
    use_in_window_of,
)
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.units import WHOLE
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import footprint_of
from tenure.services.policy.pool_snapshot import PoolSnapshot


class Standings(NamedTuple):
    """The two budgets that are compared. Ours is counted as if the job were running."""

    ours: str
    our_standing: float
    theirs: str
    their_standing: float

    @property
    def is_over_share(self) -> bool:
        return self.their_standing > self.our_standing + tuning.MARGIN


class Shares:
    """It caches standings, so use it for one decision. In all of its figures, 1 is the share.

    With `capped`, the budgets beneath that one divide its cap on GPUs in place of their shares,
    and their use in all pools counts.
    """

    def __init__(self, snapshot: PoolSnapshot, job: Job, capped: str | None = None) -> None:
        self._snapshot, self._job, self.pools, self._scale = snapshot, job, [snapshot.pool], 1.0
        if capped is not None:
            self.pools = snapshot.cluster.pools_for(job.request.gpus)
            cap, due = snapshot.cluster.caps.by_budget[capped].max_gpus, self.gpus_due(capped)
            self._scale = cap / due if cap and due else 1.0
        self.is_wide = self.is_wider_than_share(job)
        self._uses: dict[str, float] = {}
        self._compared: dict[str, Standings] = {}

    def compare(self, budget: str) -> Standings:
        """Two budgets are compared where their paths in the tree diverge.

        So a share that its budget leaves idle goes to that budget's siblings first, and a team
        gains nothing by dividing its budget. One with no share is compared as itself, and loses.
        """
        if (found := self._compared.get(budget)) is None:
            own, other, accounts = self._job.budget, budget, self._snapshot.pool.ledger.accounts
            if self.gpus_due(budget):
                paths = zip(accounts[own].path, accounts[budget].path, strict=False)
                own, other = next((one.name, two.name) for one, two in paths if one is not two)
            ours, theirs = self._standing(own, self._gain), self._standing(other, 0)
            found = self._compared[budget] = Standings(own, ours, other, theirs)
        return found

    def shown(self, budget: str) -> c.OverShare:
        ours, our_standing, theirs, their_standing = self.compare(budget)
        percent = round(100 * their_standing) if self.gpus_due(theirs) else None
        own = c.BudgetStanding(ours, round(100 * our_standing))
        return c.OverShare(c.BudgetStanding(theirs, percent), own, self.is_wide)

    def gpus_due(self, budget: str) -> float:
        return self._scale * sum([each.gpus_due for each in self._accounts(budget)])

    def is_wider_than_share(self, job: Job) -> bool:
        return job.size > self.gpus_due(job.budget)

    def use_of(self, budget: str) -> float:
        if budget not in self._uses:
            use = use_in_window_of(self._accounts(budget), self._snapshot.now)
            self._uses[budget] = use / self._scale
        return self._uses[budget]

    def of_share(self, budget: str, used: int) -> float:
        """Some use in the window, over what the budget was due in it."""
        return over_due(self._accounts(budget), used, self._snapshot.now) / self._scale

    @cached_property
    def _gain(self) -> float:
        """What the job would add to its budget's charge. A reservation is counted already."""
        job = self._job
        return 0 if job.reservation else footprint_of(self._snapshot.pool, job) / WHOLE

    def _standing(self, budget: str, gain: float) -> float:
        """For a job that is wider than its budget's share, only past use counts.

        With that job running its budget would always stand too high, so it would have no turn.
        """
        accounts, now = self._accounts(budget), self._snapshot.now
        if len(accounts) == 1:
            curve = self._snapshot.standing_curve(accounts[0])
        else:
            curve = standing_curve_of(accounts, now)
        if self.is_wide:
            return curve.past / self._scale
        return curve.standing(sum([each.committed for each in accounts]) + gain) / self._scale

    def _accounts(self, budget: str) -> list[BudgetAccount]:
        return [pool.ledger.accounts[budget] for pool in self.pools]
