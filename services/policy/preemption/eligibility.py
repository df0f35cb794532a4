"""Which runs a waiting job may preempt, once their protection ends.

`Eligibility.test` is the whole rule. It answers with a `Ground` or a `Bar`, and both the decision
and `tenure why` print that answer.
"""

from collections.abc import Mapping
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from tenure.projections.fair_share.ledger import DUE_PER_PART, BudgetAccount
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.units import WHOLE, Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import footprint_of, is_gang
from tenure.services.policy.pool_snapshot import PoolSnapshot

Runs = Mapping[int, Job]  # by id


class Ground(Enum):
    """Why a job may preempt a run."""

    OVER_SHARE = auto()
    STARVED = auto()
    TURN = auto()


class Bar(Enum):
    """Why it may not."""

    SPARED = auto()
    NOT_OVER_SHARE = auto()
    HAD_ITS_SHARE = auto()
    HIGHER_PRIORITY = auto()
    NOT_ITS_TURN = auto()


class Standings(NamedTuple):
    """The two budgets that are compared. Ours is counted as if the job were running."""

    ours: BudgetAccount
    our_standing: float
    theirs: BudgetAccount
    their_standing: float
    is_by_past: bool

    @property
    def is_over_share(self) -> bool:
        return self.their_standing > self.our_standing + tuning.MARGIN

    def shown(self) -> c.OverShare:
        percent = round(100 * self.their_standing) if self.theirs.due.rate else None
        ours = c.BudgetStanding(self.ours.name, round(100 * self.our_standing))
        return c.OverShare(c.BudgetStanding(self.theirs.name, percent), ours, self.is_by_past)


class Eligibility:
    """Decides which runs one job may preempt. It caches standings, so use it for one decision.

    With `capped`, the runs are those under that budget's cap on GPUs. The budgets beneath it then
    divide the cap in place of their shares, and their use in all pools counts.
    """

    def __init__(self, snapshot: PoolSnapshot, job: Job, capped: str | None = None) -> None:
        self.snapshot, self.job, self.account = snapshot, job, snapshot.account_of(job)
        self._pools, self._scale = [snapshot], 1.0
        if capped is not None:
            self._pools = list(map(snapshot.of, snapshot.cluster.pools_for(job.request.gpus)))
            cap, due = snapshot.cluster.caps.by_budget[capped].max_gpus, self._share_of(capped)
            self._scale = cap / due if cap and due else 1.0
        self.has_waited_long = snapshot.has_waited(job, tuning.LONG_WAIT)
        self.is_neglected = self.has_waited_long and _is_owner_idle(snapshot, job)
        self.is_starved = self.has_waited_long and is_starved(snapshot, job)
        self._size, self._share = (
            footprint_of(snapshot.pool, job) / WHOLE,
            self._share_of(job.budget),
        )
        self._is_wide = job.size > self._share
        self._gain = 0 if job.reservation else self._size  # A reservation is counted already.
        self._our_standing = self._standing(self.account, self._gain)
        self._standings: dict[str, Standings] = {}

    def test(self, run: Job) -> Ground | Bar:
        job = self.job
        if run.runs > 1 and is_spared(self.snapshot, run):
            return Bar.SPARED
        if run.budget == job.budget:
            if run.request.user == job.request.user and run.request.priority > job.request.priority:
                return Bar.HIGHER_PRIORITY
            return Ground.TURN if self._has_the_turn(run) else Bar.NOT_ITS_TURN
        is_over_share = self.standings(run.budget).is_over_share
        if is_over_share and not (self._is_wide and self._has_had_its_share(run)):
            return Ground.OVER_SHARE
        if self.is_starved and run.parts < job.parts and self.has_share_for_starved:
            return Ground.STARVED
        return Bar.HAD_ITS_SHARE if is_over_share else Bar.NOT_OVER_SHARE

    def victims(self, budget: str, runs: Runs) -> Runs:
        """Those of one budget's runs that pass the test. Most budgets can be ruled out whole."""
        if budget == self.job.budget or self.is_starved or self.standings(budget).is_over_share:
            return {id: run for id, run in runs.items() if type(self.test(run)) is Ground}
        return {}

    def cause(self, run: Job) -> c.OverShare | c.PreemptorStarved | c.TurnWithinBudget | None:
        """The ground with its numbers, if there is one."""
        waited = self.snapshot.now - self.job.queued_since
        match self.test(run):
            case Ground.OVER_SHARE:
                return self.standings(run.budget).shown()
            case Ground.STARVED:
                return c.PreemptorStarved(waited)
            case Ground.TURN:
                return c.TurnWithinBudget(self.job.budget, waited)
        return None

    def standings(self, budget: str) -> Standings:
        """Two budgets that are both over their shares are compared where their paths diverge.

        So a share that its budget leaves idle goes to that budget's siblings first.
        """
        if (found := self._standings.get(budget)) is None:
            own, other = self.account, self.snapshot.pool.ledger.accounts[budget]
            ours, theirs = self._our_standing, self._standing(other, 0)
            if ours >= 1 and theirs >= 1 and other.due.rate:
                paths = zip(own.path, other.path, strict=False)
                own, other = next((one, two) for one, two in paths if one is not two)
                ours, theirs = self._standing(own, self._gain), self._standing(other, 0)
            found = self._standings[budget] = Standings(own, ours, other, theirs, self._is_wide)
        return found

    @cached_property
    def has_share_for_starved(self) -> bool:
        """Whether its budget's starved jobs stay within its share, now and over the window."""
        job, now, held, used = self.job, self.snapshot.now, 0, 0
        for snapshot in self._pools:
            reserved = (each for each in snapshot.pool.reserved.values() if each is not job)
            own = (each for each in reserved if each.budget == job.budget)
            held += sum(each.parts for each in own if is_starved(snapshot, each))
            if meter := snapshot.pool.ledger.starved.get((job.budget, "")):
                held, used = held + meter.rate, used + meter.in_window(now)
        due = sum(each.due.in_window(now) for each in self._accounts(job.budget))
        fits = held / WHOLE + min(self._size, self._share) <= self._share
        return fits and used * DUE_PER_PART < self._scale * due

    def _has_the_turn(self, run: Job) -> bool:
        job, snapshot = self.job, self.snapshot
        has_passed_it = run.parts < job.parts and (job.queued_since, job.id) < (
            run.queued_since,
            run.id,
        )
        if has_passed_it and (not job.has_had_turn or self.is_starved):
            return True
        lasted = snapshot.now - run.running.start
        has_lasted = lasted >= snapshot.policy.scaled(tuning.LONG_WAIT)
        return self.is_neglected or (self.has_waited_long and has_lasted)

    def _has_had_its_share(self, run: Job) -> bool:
        """A wide run takes far more than its share at once, so the whole window must allow it.

        Turns between two wide jobs may last days, so there the margin counts against the job.
        """
        if not (share := self._share_of(run.budget)):
            return False
        margin = tuning.MARGIN if run.size > share else -tuning.MARGIN
        return self.use_of(self.job.budget) + margin > max(1, self.use_of(run.budget))

    def use_of(self, budget: str) -> float:
        """Over the whole window, with no extra weight on recent use. 1 is its share."""
        accounts, now = self._accounts(budget), self.snapshot.now
        due = sum([each.due.in_window(now) for each in accounts])
        used = sum([each.used.in_window(now) + each.stranded.in_window(now) for each in accounts])
        return used * DUE_PER_PART / max(1, due) / self._scale

    def _standing(self, account: BudgetAccount, gain: float) -> float:
        """For a job that is wider than its budget's share, only past use counts.

        With that job running its budget would always stand too high, so it would have no turn.
        """
        if len(self._pools) == 1 or not account.due.rate:
            curve = self.snapshot.standing_curve(account)
            standing = curve.past if self._is_wide else curve.standing(account.committed + gain)
            return standing / self._scale
        total = weights = 0.0  # Each pool counts by what is due in it.
        for snapshot, each in zip(self._pools, self._accounts(account.name), strict=True):
            if each.due.rate:
                curve, held = (
                    snapshot.standing_curve(each),
                    each.committed + gain * (each is account),
                )
                total += (curve.past if self._is_wide else curve.standing(held)) / curve.per_gpu
                weights += 1 / curve.per_gpu
        return total / weights / self._scale

    def _share_of(self, budget: str) -> float:
        return self._scale * sum([each.gpus_due for each in self._accounts(budget)])

    def _accounts(self, budget: str) -> list[BudgetAccount]:
        return [each.pool.ledger.accounts[budget] for each in self._pools]


def is_starved(snapshot: PoolSnapshot, job: Job) -> bool:
    """It has waited for days or, if it fits its budget's share and its owner has no GPU, hours."""
    if snapshot.has_waited(job, tuning.STARVED_AFTER):
        return True
    is_long = snapshot.has_waited(job, tuning.LONG_WAIT)
    return (
        is_long and _is_owner_idle(snapshot, job) and job.size <= snapshot.account_of(job).gpus_due
    )


def is_spared(snapshot: PoolSnapshot, job: Job) -> bool:
    """Whether a job's second or later run is passed over as a victim, though it is unprotected.

    Every such run is spared briefly, so that its restart pays off. A job that has lost work is
    spared for longer, but not while its budget is far over its share: otherwise a team could keep
    more than its share by saving nothing.
    """
    now, age = snapshot.now, snapshot.now - job.running.start
    if age < job.spared_for and snapshot.account_of(job).use_in_window(now) < tuning.SPARED_UP_TO:
        return True
    return max(age, job.min_runtime) < snapshot.policy.scaled(tuning.SPARED_AFTER_RESTART)


def preemption_delay_left(snapshot: PoolSnapshot, job: Job) -> Millis:
    """In a busy pool some run ends every few minutes, so a job for one host waits for that."""
    if not snapshot.is_busy() or is_gang(snapshot.pool, job.shape):
        return 0
    return max(0, job.queued_since + snapshot.policy.scaled(tuning.PREEMPTION_DELAY) - snapshot.now)


def equivalence_class(snapshot: PoolSnapshot, job: Job) -> tuple[object, ...]:
    """Jobs of one class may preempt nearly the same runs, so a pass tries only the first."""
    key = job.budget, job.shape, job.has_had_turn
    if not snapshot.has_waited(job, tuning.LONG_WAIT):
        return key
    return *key, _is_owner_idle(snapshot, job), is_starved(snapshot, job)


def _is_owner_idle(snapshot: PoolSnapshot, job: Job) -> bool:
    """Whether its owner has long had no GPU in its budget."""
    meter = snapshot.pool.ledger.users.get(job.user_key)
    long = snapshot.policy.scaled(tuning.LONG_WAIT)
    return not meter or (not meter.rate and snapshot.now - meter.since >= long)
