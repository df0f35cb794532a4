"""How budgets stand against their shares, as one waiting job's test of preemption sees them."""

from typing import NamedTuple

from tenure.projections.fair_share.ledger import DUE_PER_PART, BudgetAccount, standing_curve_of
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

    def __init__(self, snapshot: PoolSnapshot, job: Job, capped: str | None) -> None:
        self._snapshot, self._job, self.pools, self._scale = snapshot, job, [snapshot.pool], 1.0
        if capped is not None:
            self.pools = snapshot.cluster.pools_for(job.request.gpus)
            cap, due = snapshot.cluster.caps.by_budget[capped].max_gpus, self.gpus_due(capped)
            self._scale = cap / due if cap and due else 1.0
        self.is_wide = job.size > self.gpus_due(job.budget)
        self._compared: dict[str, Standings] = {}
        self._uses: dict[str, float] = {}
        # A reservation is counted already.
        self._gain = 0 if job.reservation else footprint_of(snapshot.pool, job) / WHOLE
        self._ours = self._standing(job.budget, self._gain)

    def compare(self, budget: str) -> Standings:
        """Two budgets that are both over their shares are compared where their paths diverge.

        So a share that its budget leaves idle goes to that budget's siblings first.
        """
        if (found := self._compared.get(budget)) is None:
            own, ours, theirs = self._job.budget, self._ours, self._standing(budget, 0)
            found = Standings(own, ours, budget, theirs)
            if ours >= 1 and theirs >= 1 and self.gpus_due(budget):
                accounts = self._snapshot.pool.ledger.accounts
                paths = zip(accounts[own].path, accounts[budget].path, strict=False)
                own, other = next((one.name, two.name) for one, two in paths if one is not two)
                found = Standings(
                    own, self._standing(own, self._gain), other, self._standing(other, 0)
                )
            self._compared[budget] = found
        return found

    def shown(self, budget: str) -> c.OverShare:
        ours, our_standing, theirs, their_standing = self.compare(budget)
        percent = round(100 * their_standing) if self.gpus_due(theirs) else None
        own = c.BudgetStanding(ours, round(100 * our_standing))
        return c.OverShare(c.BudgetStanding(theirs, percent), own, self.is_wide)

    def gpus_due(self, budget: str) -> float:
        return self._scale * sum([each.gpus_due for each in self._accounts(budget)])

    def use_of(self, budget: str) -> float:
        """Over the whole window, with no extra weight on recent use."""
        if budget not in self._uses:
            meters = [m for each in self._accounts(budget) for m in (each.used, each.stranded)]
            used = sum([meter.in_window(self._snapshot.now) for meter in meters])
            self._uses[budget] = self.of_share(budget, used)
        return self._uses[budget]

    def of_share(self, budget: str, used: int) -> float:
        """Some use in the window, over what the budget was due in it."""
        due = sum([each.due.in_window(self._snapshot.now) for each in self._accounts(budget)])
        return used * DUE_PER_PART / max(1, due) / self._scale

    def _standing(self, budget: str, gain: float) -> float:
        """For a job that is wider than its budget's share, only past use counts.

        With that job running its budget would always stand too high, so it would have no turn.
        """
        if len(self.pools) == 1:
            account = self.pools[0].ledger.accounts[budget]
            curve, held = self._snapshot.standing_curve(account), account.committed
        else:
            accounts = self._accounts(budget)
            curve = standing_curve_of(accounts, self._snapshot.now)
            held = sum(each.committed for each in accounts)
        return (curve.past if self.is_wide else curve.standing(held + gain)) / self._scale

    def _accounts(self, budget: str) -> list[BudgetAccount]:
        return [pool.ledger.accounts[budget] for pool in self.pools]
