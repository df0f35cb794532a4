"""A step under construction: its decisions so far, and when the core must be called again."""

from collections.abc import Iterable, Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool
from tenure.projections.state.transitions import apply
from tenure.schemas import decisions as d
from tenure.schemas.config.cluster import Policy
from tenure.schemas.limits import MAX_DECISIONS_PER_STEP
from tenure.schemas.units import Millis
from tenure.services.policy import tuning
from tenure.services.policy.notifications import notify_owner
from tenure.services.policy.pool_snapshot import PoolSnapshot

_JOINS_QUEUE = d.Admit, d.Amend, d.LetIn, d.Requeue, d.Unreserve, d.DropImage
_LEAVES_QUEUE = d.Place, d.Reserve, d.Finish, d.Hold, d.Defer


def next_full_pass(policy: Policy, time: Millis) -> Millis:
    period = max(policy.scaled(tuning.FULL_PASS_PERIOD), tuning.SHORTEST_FULL_PASS_PERIOD)
    return (time // period + 1) * period


class Plan:
    def __init__(self, cluster: Cluster, now: Millis) -> None:
        self.cluster = cluster
        self.now = now
        self.decisions: list[d.Decision] = []
        self.wake_at: Millis | None = None
        self.arrivals: dict[int, Job] = {}  # that joined a queue in this step, and are still in it
        self.needs_another_round = self.is_last_round = False

        # Most steps look only at new arrivals and freed slots. But standings also change with no
        # event, so every so often a full pass looks at the whole queue.
        policy = cluster.config.policy
        self.next_full_pass = next_full_pass(policy, now)
        is_due = next_full_pass(policy, cluster.time) < self.next_full_pass
        was_cut_short = cluster.decisions_at_time >= MAX_DECISIONS_PER_STEP
        self.is_full_pass = is_due or was_cut_short
        self.capacity_changed = self.is_full_pass  # A job that did not fit before may fit now.

    def make(self, decision: d.Decision) -> None:
        """Applies the decision at once, so that whatever is decided next sees its effect."""
        self.capacity_changed = self.capacity_changed or self._may_free_capacity(decision)
        apply(self.cluster, decision, self.now)
        self.decisions.append(decision)
        if isinstance(decision, _JOINS_QUEUE):
            jobs = filter(None, map(self.cluster.live.get, d.jobs_of(decision)))
            self.arrivals.update({job.id: job for job in jobs if job.is_in_queue})
        elif isinstance(decision, d.ChangeWait):
            self.arrivals = {id: job for id, job in self.arrivals.items() if not job.gated}
        elif self.arrivals and isinstance(decision, _LEAVES_QUEUE):
            self.arrivals.pop(decision.job, None)
        if self.cluster.config.jobs.webhooks:
            self.make_all(notify_owner(self.cluster, decision))

    def make_all(self, decisions: Iterable[d.Decision]) -> tuple[d.Decision, ...]:
        before = len(self.decisions)
        for decision in decisions:
            self.make(decision)
        return tuple(self.decisions[before:])

    def snapshot_of(self, pool: Pool) -> PoolSnapshot:
        return PoolSnapshot(self.cluster, pool, self.now)

    def begin_cycle(self) -> None:
        """The cycle has its own limit on decisions, so that many events cannot crowd it out."""
        self.decisions = []

    def rounds(self) -> Iterator[int]:
        """One round over the pools, or more if a job skipped one pool in the hope of another."""
        for number in range(1, tuning.POOL_ROUNDS + 1):
            self.needs_another_round, self.is_last_round = False, number == tuning.POOL_ROUNDS
            yield number
            if not self.needs_another_round:
                return

    def is_full(self) -> bool:
        """Whether the step has enough decisions. If so, another step follows at once.

        Ask before each group of decisions that belong together, and never within one.
        """
        if len(self.decisions) < MAX_DECISIONS_PER_STEP:
            return False
        self.wake(self.now)
        return True

    def is_due(self, time: Millis) -> bool:
        """Whether that time has come. If not, the core is called again when it does."""
        if time > self.now:
            self.wake(time)
        return time <= self.now

    def wake(self, time: Millis) -> None:
        if self.wake_at is None or time < self.wake_at:
            self.wake_at = max(time, self.now)

    def _may_free_capacity(self, decision: d.Decision) -> bool:
        if isinstance(decision, d.Place):
            return self.cluster.jobs[decision.job].reservation is not None
        return not isinstance(decision, (d.Admit, d.Refuse))
