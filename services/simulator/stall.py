"""When a simulation may give up: no job is to come, and none gets work done or ever will."""

from collections.abc import Iterable

from tenure.schemas.config import Config
from tenure.schemas.units import MINUTE, Millis
from tenure.services.simulator.capping import longest_period
from tenure.services.simulator.schedule import Costs, JobRecord

STALL_WINDOWS = 4  # With no work done for this long, no standing is left that could still change.
SHORTEST_STALL = 10 * MINUTE  # Not all of the policy's delays scale with the window.
LOOKS_IN_A_PERIOD = 4320  # of a cap, while nothing runs: every 10 minutes in 30 days


class StallWatch:
    def __init__(self, config: Config, costs: Costs, start: Millis) -> None:
        self._worked_at = self._active_until = start
        self._settled = max(STALL_WINDOWS * config.policy.window, SHORTEST_STALL)
        self._cap_period = longest_period(config)
        tiers = (tier for pool in config.pools for tier in pool.tiers)
        growth = sum(tier.retry_after + tier.join_timeout for tier in tiers)
        delays = costs.stop_delay + costs.restart_cost + growth
        self._stall_after = self._settled + delays + 2 * self._cap_period

    def expect(self, time: Millis) -> None:
        """Something comes then that may let work go on: a job, a withdrawal, a host or stock."""
        self._active_until = max(self._active_until, time)

    def note_work(self, now: Millis) -> None:
        self._worked_at = now
        self.expect(now)

    def next_look_at_caps(self, now: Millis) -> Millis:
        """Under a short window, waiting out a cap's period would take millions of idle reviews."""
        is_settled = now > self._worked_at + self._settled
        return now + self._cap_period // LOOKS_IN_A_PERIOD if is_settled else now

    def has_stalled(self, now: Millis, running: Iterable[JobRecord]) -> bool:
        """The jobs wait in vain, or only restart."""
        deadline = self._active_until + self._stall_after
        # A job that starts from nothing once more, this late, will only lose its work again.
        runs = (j.runs[-1] for j in running if j.row.checkpoints or j.runs[-1].start <= deadline)
        return now > deadline and not any(run.work and run.works_from <= now for run in runs)
