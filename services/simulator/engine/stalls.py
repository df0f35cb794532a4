"""Notices jobs that make no progress: those that a cap holds back, and those that never will."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.config.cluster import Config
from tenure.schemas.units import MINUTE, Millis
from tenure.services.policy import caps
from tenure.services.policy.autoscaling.purchases import why_tier_blocked
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.simulator.schedule import Costs, ScheduledJob

STALL_WINDOWS = 4  # After this many with no work done, no standing can change any more.
SHORTEST_STALL = 10 * MINUTE  # Not all of the policy's delays scale with the window.
CAP_CHECK_INTERVAL = 10 * MINUTE  # under a window of 7 days
CAP_CHECKS_PER_PERIOD = 4320  # of a cap, while nothing runs: every 10 minutes in 30 days


class StallWatch:
    """Tells when to give up: no job is still to come, and none gets work done or ever will."""

    def __init__(self, config: Config, costs: Costs, start: Millis) -> None:
        self._worked_at = self._active_until = start
        self._settled = max(STALL_WINDOWS * config.policy.window, SHORTEST_STALL)
        self._cap_period = _longest_cap_period(config)
        tiers = (tier for pool in config.pools for tier in pool.tiers)
        growth = sum(tier.retry_after + tier.join_timeout for tier in tiers)
        delays = (
            costs.stop_delay + costs.restart_cost + costs.dump_time + costs.restore_time + growth
        )
        self._stall_after = self._settled + delays + 2 * self._cap_period

    def expect(self, time: Millis) -> None:
        """Note a time at which work may become possible, such as when a job arrives."""
        self._active_until = max(self._active_until, time)

    def note_work(self, now: Millis) -> None:
        self._worked_at = now
        self.expect(now)

    def next_cap_check(self, now: Millis) -> Millis:
        """Under a short window, waiting out a cap's period would take millions of idle reviews."""
        is_settled = now > self._worked_at + self._settled
        return now + self._cap_period // CAP_CHECKS_PER_PERIOD if is_settled else now

    def has_stalled(self, now: Millis, running: Iterable[ScheduledJob]) -> bool:
        """Whether the jobs that are left only wait, or only restart."""
        deadline = self._active_until + self._stall_after
        # A job that loses work and starts again this late will only lose it again.
        runs = (j.runs[-1] for j in running if _keeps_all(j) or j.runs[-1].start <= deadline)
        return now > deadline and not any(run.work and run.works_from <= now for run in runs)


class CapWatch:
    """Marks the jobs that a cap holds back. The verdict judges their waits apart."""

    def __init__(self, cluster: Cluster, jobs: dict[int, ScheduledJob]) -> None:
        self._cluster, self._jobs = cluster, jobs
        self._next_check: Millis = 0

    def check(self, now: Millis) -> None:
        """`now` is on the core's clock."""
        if now < self._next_check:
            return
        self._next_check = now + self._cluster.config.policy.scaled(CAP_CHECK_INTERVAL)
        found: dict[object, str] = {}  # Equal jobs reach the same cap.
        for id, job in self._cluster.live.items():
            waits = job.min_runtime and not (job.run or job.reservation or self._jobs[id].is_held)
            if waits and not self._jobs[id].capped:
                key = job.budget, job.shape, job.min_runtime, job.pools
                if key not in found:
                    found[key] = next(self._caps_reached(job, now), "")
                self._jobs[id].capped = found[key]

    def _caps_reached(self, job: Job, now: Millis) -> Iterator[str]:
        cluster = self._cluster
        if reason := caps.why_blocked(cluster, job, now):
            yield reason
        for pool in cluster.choices_of(job):
            capped, uncapped = pool.config, replace(pool.config, spending_cap=None)
            for layout in layouts_of(pool, job.shape):
                hosts = layout.members
                for tier in (tier for tier in capped.tiers if tier.name in layout.tiers):
                    reason = why_tier_blocked(cluster, capped, tier, hosts, now)
                    if reason and not why_tier_blocked(cluster, uncapped, tier, hosts, now):
                        yield reason


def _keeps_all(job: ScheduledJob) -> bool:
    return job.row.keeps_work.saves_on_signal or job.runs[-1].may_suspend


def has_caps(config: Config) -> bool:
    return any(budget.caps for budget in config.budgets) or bool(_longest_cap_period(config))


def _longest_cap_period(config: Config) -> Millis:
    """A job may have to wait this long for GPU-hours or money, and still run in the end."""
    hours = (b.caps.period for b in config.budgets if b.caps and b.caps.max_gpu_hours is not None)
    money = (pool.spending_period for pool in config.pools if pool.spending_cap is not None)
    return max((*hours, *money), default=0)
