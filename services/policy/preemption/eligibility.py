"""Whose runs a waiting job may take once their protection ends."""

from collections.abc import Mapping
from operator import attrgetter

from tenure.projections.fair_share.ledger import BudgetAccount
from tenure.projections.state.jobs import Job
from tenure.schemas.units import WHOLE, Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.pool_snapshot import PoolSnapshot

Runs = Mapping[int, Job]
Rivals = tuple[BudgetAccount, float, BudgetAccount, float]  # ours and its measure, then theirs

_parts = attrgetter("parts")


def preemption_delay_left(view: PoolSnapshot, job: Job) -> Millis:
    """In a busy pool some run ends every few minutes, and waiting for that spares a victim."""
    if not _is_small_in_a_crowd(view, job):
        return 0
    return max(0, job.queued_since + view.policy.scaled(tuning.PREEMPTION_DELAY) - view.now)


def equivalence_class(view: PoolSnapshot, job: Job) -> tuple[object, ...]:
    """Jobs of one kind have much the same rights, so a pass tries only the first."""
    kind = job.budget, job.shape, job.debug
    if not view.has_waited(job, tuning.LONG_WAIT):
        return kind
    return *kind, _is_neglected(view, job, tuning.LONG_WAIT), _is_starved(view, job)


def without_gangs(runs: Runs) -> Runs:
    return {id: run for id, run in runs.items() if len(run.running.members) == 1}


def parting(ours: BudgetAccount, theirs: BudgetAccount) -> tuple[BudgetAccount, BudgetAccount]:
    depth = 1
    while ours.path[depth] is theirs.path[depth]:
        depth += 1
    return ours.path[depth], theirs.path[depth]


class Eligibility:
    """It holds until the next decision."""

    def __init__(self, view: PoolSnapshot, job: Job) -> None:
        self.view = view
        self.job = job
        self.account = view.account_of(job)
        self.has_waited_long = view.has_waited(job, tuning.LONG_WAIT)
        is_patient = _is_small_in_a_crowd(view, job) and not self.has_waited_long
        self.margin = tuning.EARLY_MARGIN if is_patient else tuning.MARGIN
        self.is_wide = job.size > self.account.gpus_due  # Such a job can only take turns.
        self.is_neglected = _is_neglected(view, job, tuning.LONG_WAIT)
        self.is_starved = _is_starved(view, job)
        self._our_measures: dict[tuple[BudgetAccount, bool], float] = {}

    def victims(self, budget: str, runs: Runs) -> Runs:
        """Those that it may take, of these runs of one budget."""
        found = self._over(budget, runs) if self.account.due.rate else {}
        return without_gangs(found) if self.job.debug and not self.has_waited_long else found

    def rivals(self, other: BudgetAccount, is_wide: bool) -> Rivals:
        """A budget under its own share is judged alone; the rest, where their paths part."""
        ours, theirs = self._ours(self.account, is_wide), self._measure(other, 0, is_wide)
        if ours < 1 or theirs < 1:
            return self.account, ours, other, theirs
        own, other = parting(self.account, other)
        return own, self._ours(own, is_wide), other, self._measure(other, 0, is_wide)

    def _over(self, budget: str, runs: Runs) -> Runs:
        other = self.view.pool.ledger.accounts[budget]
        if other is self.account:
            return self._over_colleagues(runs)
        if not other.due.rate:
            return runs
        over_narrow, due = self.is_starved or self._beats(other, self.is_wide), other.gpus_due
        if max(map(_parts, runs.values())) / WHOLE <= due:
            over_wide = over_narrow  # There is none.
        elif self.is_wide:
            over_wide = over_narrow and self._has_the_turn(other)
        else:
            over_wide = self.is_starved or self._beats(other, is_wide=True)
        if over_narrow == over_wide:
            return runs if over_wide else {}
        return {id: run for id, run in runs.items() if (run.size > due) == over_wide}

    def _over_colleagues(self, runs: Runs) -> Runs:
        job, own = self.job, self.job.request
        over_all = self.is_starved or self.is_neglected
        return {
            id: run
            for id, run in runs.items()
            if over_all
            or (job.parts > run.parts and job.queued_since < run.queued_since)
            or (self.has_waited_long and _has_lasted(self.view, run))
            if run.request.priority <= own.priority or run.request.user != own.user
        }

    def _beats(self, other: BudgetAccount, is_wide: bool) -> bool:
        _, ours, _, theirs = self.rivals(other, is_wide)
        return theirs > ours + self.margin

    def _has_the_turn(self, other: BudgetAccount) -> bool:
        """Two wide jobs take turns that may be days long, and a standing forgets those too soon."""
        now, job = self.view.now, self.job
        gain = job.size * job.min_runtime * self.view.standing_curve(self.account).per_gpu_time
        ours = self.account.use_in_window(now) + min(gain, tuning.MOST_GAIN)
        return ours <= max(1.0, other.use_in_window(now))

    def _ours(self, account: BudgetAccount, is_wide: bool) -> float:
        if (found := self._our_measures.get((account, is_wide))) is None:
            gain = 0 if self.job.reservation else self.job.size  # A promise is counted already.
            found = self._our_measures[account, is_wide] = self._measure(account, gain, is_wide)
        return found

    def _measure(self, account: BudgetAccount, gain: float, is_wide: bool) -> float:
        """Whoever holds a wide run looks far over its share, and would lose it again at once.

        So there each side is judged by the use that it would have had by the end of the
        claimant's minimum runtime.
        """
        gauge, held = self.view.standing_curve(account), account.committed + gain
        if is_wide:
            return gauge.past_after(held * self.job.min_runtime, tuning.MOST_GAIN)
        return gauge.standing(held)


def _is_small_in_a_crowd(view: PoolSnapshot, job: Job) -> bool:
    return view.is_busy() and not is_gang(view.pool, job.shape)


def _is_neglected(view: PoolSnapshot, job: Job, delay: Millis) -> bool:
    """Whether it has waited that long, and its owner has had nothing all the while."""
    meter = view.pool.ledger.users.get(job.user_key)
    if meter and (meter.rate or view.now - meter.since < view.policy.scaled(delay)):
        return False
    return view.has_waited(job, delay)


def _is_starved(view: PoolSnapshot, job: Job) -> bool:
    """Where no standing would ever clear the way for a job, time does."""
    if view.has_waited(job, tuning.STARVED_AFTER):
        past = view.standing_curve(view.account_of(job)).past
        if past < 1 and is_gang(view.pool, job.shape):
            return True
        if past < tuning.FAR_OVER and _is_neglected(view, job, tuning.STARVED_AFTER):
            return True
    if not _is_neglected(view, job, tuning.LONG_WAIT):
        return False
    # Its budget's long runs would be enough, were they in one place. They will make it good.
    own = view.pool.running.get(job.budget, {}).values()
    return sum(r.parts for r in own if r.parts < job.parts and _has_lasted(view, r)) >= job.parts


def _has_lasted(view: PoolSnapshot, run: Job) -> bool:
    return view.now - run.running.start >= view.policy.scaled(tuning.LONG_WAIT)
