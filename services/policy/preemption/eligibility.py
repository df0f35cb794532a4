"""Which runs a waiting job may preempt, once their protection ends.

Between budgets, the victim's standing must exceed the preemptor's by a margin, counting the
preemptor as if it were already running. Within one budget, a job may preempt smaller jobs that
were queued after it and, once it has waited long, any run that has lasted long.

Three terms qualify that:

- A job is *wide* if it is larger than its budget's whole share. It can only take turns with others.
- A job is *neglected* if it has waited long, and its owner has had no GPU in all that time.
- A job is *starved* if it has waited so long that it may preempt whatever the standings are.
"""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from tenure.projections.fair_share.ledger import BudgetAccount
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.units import WHOLE, Millis
from tenure.services.policy import tuning
from tenure.services.policy.placement.layouts import is_gang
from tenure.services.policy.pool_snapshot import PoolSnapshot

Runs = Mapping[int, Job]  # by id

_parts = attrgetter("parts")


class ComparedBudgets(NamedTuple):
    """The two budgets that are compared, each with its standing or, for wide jobs, its use."""

    ours: BudgetAccount
    our_measure: float
    theirs: BudgetAccount
    their_measure: float


class Eligibility:
    """Decides which runs one job may preempt. It caches standings, so use it for one decision."""

    def __init__(self, snapshot: PoolSnapshot, job: Job) -> None:
        self.snapshot = snapshot
        self.job = job
        self.account = snapshot.account_of(job)
        self.has_waited_long = snapshot.has_waited(job, tuning.LONG_WAIT)
        is_early = _will_soon_find_room(snapshot, job) and not self.has_waited_long
        self.margin = tuning.EARLY_MARGIN if is_early else tuning.MARGIN
        self.is_wide = job.size > self.account.gpus_due
        self.is_neglected = _is_neglected(snapshot, job, tuning.LONG_WAIT)
        self.is_starved = _is_starved(snapshot, job)
        self._our_measures: dict[tuple[BudgetAccount, bool], float] = {}

    def victims(self, budget: str, runs: Runs) -> Runs:
        """Those of one budget's runs that the job may preempt."""
        if not self.account.due.rate:
            return {}
        other = self.snapshot.pool.ledger.accounts[budget]
        found = self._in_own_budget(runs) if other is self.account else self._in_other(other, runs)
        return without_gangs(found) if self.job.debug and not self.has_waited_long else found

    def ground(self, victim: Job) -> c.PreemptionGround:
        """Why a run that is in the way of the job's reservation must go."""
        job, snapshot = self.job, self.snapshot
        waited = snapshot.now - job.queued_since
        if job.request.gpus and not victim.request.gpus:
            return c.PreemptorTakesHost()
        if victim.running.demoted:
            return c.VictimIdle()
        if not victim.min_runtime:
            return c.VictimUnallocated()
        if victim.running.start >= job.reserved.made:
            return c.VictimBackfilled()
        if isinstance(job.why, c.InDebugLane):
            return c.PreemptorInDebugLane()
        if victim.budget == job.budget:
            return c.TurnWithinBudget(job.budget, waited)
        if self.is_starved:
            return c.PreemptorStarved(snapshot.shown_standing(self.account), waited)
        other = snapshot.account_of(victim)
        compared = self._compare(other, self.is_wide or victim.size > other.gpus_due)
        theirs, ours = map(snapshot.shown_standing, (compared.theirs, compared.ours))
        return c.OverShare(theirs, ours, snapshot.now - job.reserved.made)

    def _in_own_budget(self, runs: Runs) -> Runs:
        """A job never preempts one of its owner's that has a higher priority."""
        job, own = self.job, self.job.request
        may_take_any = self.is_starved or self.is_neglected
        return {
            id: run
            for id, run in runs.items()
            if may_take_any
            or (job.parts > run.parts and job.queued_since < run.queued_since)
            or (self.has_waited_long and _has_lasted(self.snapshot, run))
            if run.request.priority <= own.priority or run.request.user != own.user
        }

    def _in_other(self, other: BudgetAccount, runs: Runs) -> Runs:
        """The other budget's narrow runs and its wide ones are judged separately."""
        if not other.due.rate:
            return runs
        due = other.gpus_due
        takes_narrow = self.is_starved or self._is_ahead_of(other, self.is_wide)
        if max(map(_parts, runs.values())) / WHOLE <= due:
            takes_wide = takes_narrow  # It has no wide run.
        elif self.is_wide:
            takes_wide = takes_narrow and self._has_the_turn(other)
        else:
            takes_wide = self.is_starved or self._is_ahead_of(other, is_wide=True)
        if takes_narrow == takes_wide:
            return runs if takes_wide else {}
        return {id: run for id, run in runs.items() if (run.size > due) == takes_wide}

    def _is_ahead_of(self, other: BudgetAccount, is_wide: bool) -> bool:
        compared = self._compare(other, is_wide)
        return compared.their_measure > compared.our_measure + self.margin

    def _has_the_turn(self, other: BudgetAccount) -> bool:
        """Turns between two wide jobs may last days, so they go by the whole window's use."""
        now, job = self.snapshot.now, self.job
        gain = job.size * job.min_runtime * self.snapshot.standing_curve(self.account).per_gpu_time
        ours = self.account.use_in_window(now) + min(gain, tuning.MOST_GAIN)
        return ours <= max(1.0, other.use_in_window(now))

    def _compare(self, other: BudgetAccount, is_wide: bool) -> ComparedBudgets:
        """If either budget is under its share, the two are compared directly.

        Otherwise their ancestors are, at the level of the tree where their paths diverge.
        """
        ours, theirs = self._our_measure(self.account, is_wide), self._measure(other, 0, is_wide)
        if ours < 1 or theirs < 1:
            return ComparedBudgets(self.account, ours, other, theirs)
        paths = zip(self.account.path, other.path, strict=False)
        own, other = next((one, two) for one, two in paths if one is not two)
        ours, theirs = self._our_measure(own, is_wide), self._measure(other, 0, is_wide)
        return ComparedBudgets(own, ours, other, theirs)

    def _our_measure(self, account: BudgetAccount, is_wide: bool) -> float:
        if (found := self._our_measures.get((account, is_wide))) is None:
            gain = 0 if self.job.reservation else self.job.size  # A reservation is counted already.
            found = self._our_measures[account, is_wide] = self._measure(account, gain, is_wide)
        return found

    def _measure(self, account: BudgetAccount, gain: float, is_wide: bool) -> float:
        """The budget's standing if it held `gain` more GPUs.

        By its standing, a budget with a wide run is always far over its share, and would lose the
        run at once. So where a wide job is involved, each side is measured by the use that it
        would have had at the end of the preemptor's minimum runtime.
        """
        curve, held = self.snapshot.standing_curve(account), account.committed + gain
        if is_wide:
            return curve.past_after(held * self.job.min_runtime, tuning.MOST_GAIN)
        return curve.standing(held)


def is_spared(snapshot: PoolSnapshot, job: Job) -> bool:
    """Whether a job's second or later run is passed over as a victim, though it is unprotected.

    Every such run is spared briefly, so that its restart pays off. A job that has lost work is
    spared for longer, but not while its budget is far over its share: otherwise a team could keep
    more than its share by saving nothing.
    """
    age, brief = (
        snapshot.now - job.running.start,
        snapshot.policy.scaled(tuning.SPARED_AFTER_RESTART),
    )
    if (
        age < job.spared_for
        and snapshot.account_of(job).use_in_window(snapshot.now) < tuning.SPARED_UP_TO
    ):
        return True
    return job.min_runtime < brief and age < brief


def preemption_delay_left(snapshot: PoolSnapshot, job: Job) -> Millis:
    """How much longer the job waits for some run to end by itself, which would spare a victim."""
    if not _will_soon_find_room(snapshot, job):
        return 0
    return max(0, job.queued_since + snapshot.policy.scaled(tuning.PREEMPTION_DELAY) - snapshot.now)


def equivalence_class(snapshot: PoolSnapshot, job: Job) -> tuple[object, ...]:
    """Jobs of one class may preempt nearly the same runs, so a pass tries only the first."""
    key = job.budget, job.shape, job.debug
    if not snapshot.has_waited(job, tuning.LONG_WAIT):
        return key
    return *key, _is_neglected(snapshot, job, tuning.LONG_WAIT), _is_starved(snapshot, job)


def without_gangs(runs: Runs) -> Runs:
    return {id: run for id, run in runs.items() if len(run.running.members) == 1}


def _will_soon_find_room(snapshot: PoolSnapshot, job: Job) -> bool:
    """In a busy pool some run ends every few minutes, which is enough for a job on one host."""
    return snapshot.is_busy() and not is_gang(snapshot.pool, job.shape)


def _is_neglected(snapshot: PoolSnapshot, job: Job, delay: Millis) -> bool:
    meter = snapshot.pool.ledger.users.get(job.user_key)
    if meter and (meter.rate or snapshot.now - meter.since < snapshot.policy.scaled(delay)):
        return False
    return snapshot.has_waited(job, delay)


def _is_starved(snapshot: PoolSnapshot, job: Job) -> bool:
    if snapshot.has_waited(job, tuning.STARVED_AFTER):
        past = snapshot.standing_curve(snapshot.account_of(job)).past
        if past < 1 and is_gang(snapshot.pool, job.shape):
            return True
        if past < tuning.FAR_OVER and _is_neglected(snapshot, job, tuning.STARVED_AFTER):
            return True
    if not _is_neglected(snapshot, job, tuning.LONG_WAIT):
        return False
    # It could preempt enough in its own budget if those runs were not scattered over the hosts.
    # So it may preempt others instead, and its budget's raised standing gives the GPUs back.
    own = snapshot.pool.running.get(job.budget, {}).values()
    smaller = (run.parts for run in own if run.parts < job.parts and _has_lasted(snapshot, run))
    return sum(smaller) >= job.parts


def _has_lasted(snapshot: PoolSnapshot, run: Job) -> bool:
    return snapshot.now - run.running.start >= snapshot.policy.scaled(tuning.LONG_WAIT)
