"""One pool at one moment, with the questions that both the cycle and `tenure why` ask of it."""

from collections.abc import Container, Iterable

from tenure.projections.fair_share.ledger import BudgetAccount, StandingCurve
from tenure.projections.state.allocations import Mask
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool, Unit
from tenure.projections.state.slots import Slots
from tenure.schemas import causes as c
from tenure.schemas.jobs import Member, Suspend
from tenure.schemas.limits import LAUNCH_ALLOWANCE
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy import tuning


class PoolSnapshot:
    """Only the time is fixed. It sees each decision that is made at that time."""

    def __init__(self, cluster: Cluster, pool: Pool, now: Millis) -> None:
        self.cluster = cluster
        self.pool = pool
        self.now = now
        self.policy = cluster.config.policy_in(pool.name)
        self.headroom = self._debug_headroom()
        self.shortest_run = self.policy.scaled(tuning.SHORTEST_USEFUL_RUN)
        self._accounts = pool.ledger.accounts
        # A curve depends only on the past, which no decision changes.
        self._curves: dict[BudgetAccount, StandingCurve] = {}

    def of(self, pool: Pool) -> "PoolSnapshot":
        """Any pool at the same moment."""
        return self if pool is self.pool else PoolSnapshot(self.cluster, pool, self.now)

    def standing_curve(self, account: BudgetAccount) -> StandingCurve:
        found = self._curves.get(account)
        if found is None:
            found = self._curves[account] = account.standing_curve(self.now)
        return found

    def standing(self, account: BudgetAccount) -> float:
        """As it will be once its reserved jobs have started and its stopping runs are gone."""
        return self.standing_curve(account).standing(account.committed)

    def shown_standing(self, account: BudgetAccount) -> c.BudgetStanding:
        """As people see it, with only the GPUs that it holds now."""
        if not account.due.rate:
            return c.BudgetStanding(account.name, None)
        standing = self.standing_curve(account).standing(account.charged)
        return c.BudgetStanding(account.name, round(100 * standing))

    def account_of(self, job: Job) -> BudgetAccount:
        return self._accounts[job.budget]

    def may_preempt(self, job: Job) -> bool:
        """An unallocated job never does, nor does one whose budget has no share."""
        return bool(job.min_runtime and self.account_of(job).due.rate)

    def has_waited(self, job: Job, delay: Millis) -> bool:
        return self.now - job.queued_since >= self.policy.scaled(delay)

    def is_busy(self) -> bool:
        return self.pool.runs >= tuning.BUSY_POOL_RUNS

    def is_overdue(self, job: Job) -> bool:
        """Whether its run should be gone by now. Nothing can be planned on such a run's slots."""
        notice = job.running.notice
        return notice is not None and self.now > notice + job.stop_time + LAUNCH_ALLOWANCE

    def shortest_stay_of(self, job: Job) -> Millis:
        """How soon after its start a job could be preempted and gone, and keep its work."""
        stay = max(job.min_runtime, self.shortest_run) + job.grace
        if job.is_known_to_save and job.request.suspend is not Suspend.ALWAYS:
            return stay
        if self._can_suspend and job.should_be_suspended:
            stay += self.cluster.config.suspend.dump_time
        return max(stay, job.spared_for + job.grace)

    def has_time_for(self, slots: Slots, job: Job, start: Millis) -> bool:
        """Whether a job that started then could be gone again before the host's maintenance."""
        if slots.maintenance_at == NEVER:
            return True
        latest = slots.maintenance_at - 2 * LAUNCH_ALLOWANCE  # one for its start, one for its end
        return start + self.shortest_stay_of(job) <= latest

    def in_way_of(self, job: Job, members: Iterable[Member], victims: Container[int]) -> list[Job]:
        """The runs that must go for a job to have these members, and to be rid of these victims."""
        found = {}
        for slots, new in self.pool.allocations(job, members):
            for id, run in slots.running.items():
                if id in victims or run.clashes_with(new):
                    found[id] = run.job
        return [found[id] for id in sorted(found)]

    def backfill_hosts(self, job: Job, until: Millis) -> Mask:
        """The hosts with reserved slots that this job might use, if it is gone by then."""
        hosts = 0
        for status in self.pool.reservation_statuses():
            if status.backfill_until >= until or status.job is job:
                hosts |= status.hosts
        return hosts

    @property
    def _can_suspend(self) -> bool:
        pool, with_gpus = self.pool, self.pool.unit is Unit.GPU
        if "can suspend" not in pool.cache:
            specs = (slots.spec for slots in pool.numbered.values())
            pool.cache["can suspend"] = any(spec.can_suspend(with_gpus) for spec in specs)
        return bool(pool.cache["can suspend"])

    def _debug_headroom(self) -> int:
        """How many GPUs are kept free for debug jobs.

        A pool of one host keeps none, or a job that needs the whole host could never start.
        """
        pool = self.pool
        if pool.unit is not Unit.GPU or not self.policy.debug_lane:
            return 0
        if pool.by_size.hosts_from(tuning.DEBUG_GPUS).bit_count() < 2:
            return 0
        return pool.ledger.capacity * tuning.LANE_HEADROOM_PER_MILLE // 1000
