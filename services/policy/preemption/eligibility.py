"""Which budgeted runs a waiting job may preempt, once their protection ends.

`Eligibility.test` answers with a `Ground` or a `Bar`, and both the decision and `tenure why` print
that answer. Moves, the debug lane and jobs that take a whole host need no ground from it.
"""

from collections.abc import Mapping
from enum import Enum, auto
from functools import cached_property

from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.units import WHOLE, Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.pool_snapshot import PoolSnapshot
from tenure.services.policy.preemption.shares import Shares

Runs = Mapping[int, Job]  # by id


class Ground(Enum):
    """Why a job may preempt a run."""

    SHARE = auto()
    STARVATION = auto()
    TURN = auto()
    SIZE = auto()


class Bar(Enum):
    """Why it may not."""

    SPARED = auto()
    NOT_OVER_SHARE = auto()
    HAD_ITS_SHARE = auto()
    HIGHER_PRIORITY = auto()
    NOT_ITS_TURN = auto()


class Eligibility:
    """Decides which runs one job may preempt. It caches standings, so use it for one decision.

    `capped` names the budget under whose cap the job needs room, if it is not GPUs that it needs.
    """

    def __init__(self, snapshot: PoolSnapshot, job: Job, capped: str | None = None) -> None:
        self.snapshot, self.job, self.shares = snapshot, job, Shares(snapshot, job, capped)
        self.has_waited_long = snapshot.has_waited(job, tuning.LONG_WAIT)
        self.is_starved = is_starved(snapshot, job)

    def test(self, run: Job) -> Ground | Bar:
        job = self.job
        if is_spared(self.snapshot, run):
            return Bar.SPARED
        if run.budget == job.budget:
            if outranks(run, job):
                return Bar.HIGHER_PRIORITY
            if self._is_smaller_and_later(run):
                return Ground.SIZE
            return Ground.TURN if self._has_the_turn(run) else Bar.NOT_ITS_TURN
        is_over_share = self.shares.compare(run.budget).is_over_share
        if is_over_share and not (self.shares.is_wide and self._has_had_its_share(run)):
            return Ground.SHARE
        if run.parts < job.parts and self.may_claim_starvation:
            return Ground.STARVATION
        return Bar.HAD_ITS_SHARE if is_over_share else Bar.NOT_OVER_SHARE

    def victims(self, budget: str, runs: Runs) -> Runs:
        """Those of one budget's runs that pass the test. Most budgets can be ruled out whole."""
        if (
            budget == self.job.budget
            or self.shares.compare(budget).is_over_share
            or self.may_claim_starvation
        ):
            return {id: run for id, run in runs.items() if type(self.test(run)) is Ground}
        return {}

    def is_last_resort(self, budget: str) -> bool:
        """Whether a budget is under its share, and could lose runs to this job only by starvation.

        It would soon preempt others to get its share back, so those had better be the victims.
        """
        if budget == self.job.budget:
            return False
        standing = self.snapshot.standing(self.snapshot.pool.ledger.accounts[budget])
        return standing < 1 and not self.shares.compare(budget).is_over_share

    def cause(self, run: Job) -> c.TestedGround | None:
        """The ground with its numbers, if there is one."""
        job, waited = self.job, self.snapshot.now - self.job.queued_since
        match self.test(run):
            case Ground.SHARE:
                return self.shares.shown(run.budget)
            case Ground.STARVATION:
                return c.PreemptorStarved(waited + job.earlier_wait)
            case Ground.TURN:
                return c.TurnWithinBudget(job.budget, waited)
            case Ground.SIZE:
                return c.LargerAndEarlier(job.budget)
        return None

    def _is_smaller_and_later(self, run: Job) -> bool:
        job = self.job
        return run.parts < job.parts and (run.queued_since, run.id) > (job.queued_since, job.id)

    def _has_the_turn(self, run: Job) -> bool:
        if not self.has_waited_long:
            return False
        lasted = self.snapshot.now - run.running.start
        has_lasted = lasted >= self.snapshot.policy.scaled(tuning.LONG_WAIT)
        return has_lasted or _is_owner_idle(self.snapshot, self.job)

    def _has_had_its_share(self, run: Job) -> bool:
        """A wide run takes far more than its share at once, so the whole window must allow it.

        The test is stricter against another wide run, which may then have to wait for days.
        """
        if not self.shares.gpus_due(run.budget):
            return False
        margin = tuning.MARGIN if self.shares.is_wider_than_share(run) else -tuning.MARGIN
        return self.shares.use_of(self.job.budget) + margin > max(1, self.shares.use_of(run.budget))

    @cached_property
    def may_claim_starvation(self) -> bool:
        """Its budget's starved and wide jobs must keep to its share, now and in the window."""
        if not self.is_starved:
            return False
        job, snapshot, held, used = self.job, self.snapshot, 0, 0
        for pool in self.shares.pools:
            own = (each for each in pool.reserved.values() if each.budget == job.budget)
            others = (each for each in own if each is not job)
            held += sum(each.parts for each in others if is_starved(snapshot.of(pool), each))
            if meter := pool.ledger.starved_or_wide.get((job.budget, "")):
                held, used = held + meter.rate, used + meter.in_window(snapshot.now)
        due = self.shares.gpus_due(job.budget)
        return (
            held / WHOLE + min(job.size, due) <= due and self.shares.of_share(job.budget, used) < 1
        )


def outranks(run: Job, job: Job) -> bool:
    return run.request.user == job.request.user and run.request.priority > job.request.priority


def is_starved(snapshot: PoolSnapshot, job: Job) -> bool:
    """It has waited for days or, if it fits its budget's share and its owner has no GPU, hours."""
    waited = snapshot.now - job.queued_since + job.earlier_wait
    if waited >= snapshot.policy.scaled(tuning.STARVED_AFTER):
        return True
    is_long = snapshot.has_waited(job, tuning.LONG_WAIT)
    return is_long and _is_owner_idle(snapshot, job) and not Shares(snapshot, job).is_wide


def is_spared(snapshot: PoolSnapshot, job: Job) -> bool:
    """Whether a job's second or later run is passed over as a victim, though it is unprotected.

    Every such run is spared briefly, so that its restart pays off. A job that has lost work is
    spared for longer, but not while its budget is far over its share: otherwise a team could keep
    more than its share by saving nothing.
    """
    if job.runs == 1:
        return False
    now, age = snapshot.now, snapshot.now - job.running.start
    if age < job.spared_for and snapshot.account_of(job).use_in_window(now) < tuning.SPARED_UP_TO:
        return True
    return max(age, job.min_runtime) < snapshot.policy.scaled(tuning.SPARED_AFTER_RESTART)


def is_open_to_debug_jobs(snapshot: PoolSnapshot, run: Job) -> bool:
    is_unprotected = run.running.protected_until <= snapshot.now
    is_single = len(run.running.members) == 1
    return is_unprotected and is_single and not is_spared(snapshot, run)


def preemption_delay_left(snapshot: PoolSnapshot, job: Job) -> Millis:
    """In a busy pool some run ends every few minutes, so a job for one host waits for that."""
    if not snapshot.is_busy() or is_gang(snapshot.pool, job.shape):
        return 0
    return max(0, job.queued_since + snapshot.policy.scaled(tuning.PREEMPTION_DELAY) - snapshot.now)


def equivalence_class(snapshot: PoolSnapshot, job: Job) -> tuple[object, ...]:
    """Jobs of one class may preempt nearly the same runs, so a pass tries only the first."""
    key = job.budget, job.shape, is_starved(snapshot, job)
    is_long = snapshot.has_waited(job, tuning.LONG_WAIT)
    return (*key, _is_owner_idle(snapshot, job)) if is_long else key


def _is_owner_idle(snapshot: PoolSnapshot, job: Job) -> bool:
    """Whether its owner has long had no GPU in its budget."""
    meter = snapshot.pool.ledger.users.get(job.user_key)
    long = snapshot.policy.scaled(tuning.LONG_WAIT)
    return not meter or (not meter.rate and snapshot.now - meter.since >= long)
