"""Watches for jobs that a cap holds back. That is the site's choice, and no fault of the policy."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.schemas.config import Config
from tenure.schemas.units import MINUTE, Millis
from tenure.services.policy import caps
from tenure.services.policy.elastic import tiers
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.simulator.schedule import JobRecord

BETWEEN_LOOKS = 10 * MINUTE  # under a window of 7 days


def has_caps(config: Config) -> bool:
    return any(budget.caps for budget in config.budgets) or bool(longest_period(config))


def longest_period(config: Config) -> Millis:
    """A job may have to wait so long for GPU-hours or money, and still run."""
    hours = (b.caps.period for b in config.budgets if b.caps and b.caps.max_gpu_hours is not None)
    money = (pool.spending_period for pool in config.pools if pool.spending_cap is not None)
    return max((*hours, *money), default=0)


class CapWatch:
    def __init__(self, cluster: Cluster, jobs: dict[int, JobRecord]) -> None:
        self._cluster, self._jobs = cluster, jobs
        self._next_look: Millis = 0

    def look(self, now: Millis) -> None:
        """`now` is on the core's clock."""
        if now < self._next_look:
            return
        self._next_look = now + self._cluster.config.policy.scaled(BETWEEN_LOOKS)
        found: dict[object, str] = {}  # Like jobs meet the same cap.
        for id, job in self._cluster.live.items():
            waits = job.min_runtime and not (job.run or job.reservation)
            if waits and not self._jobs[id].capped:
                kind = job.budget, job.shape, job.min_runtime, job.pools
                if kind not in found:
                    found[kind] = next(self._bars(job, now), "")
                self._jobs[id].capped = found[kind]

    def _bars(self, job: Job, now: Millis) -> Iterator[str]:
        cluster = self._cluster
        if bar := caps.find_bar(cluster, job, now):
            yield bar
        for pool in cluster.choices_of(job):
            uncapped = replace(pool.config, spending_cap=None)
            for layout in layouts_of(pool, job.shape):
                for tier in (tier for tier in pool.config.tiers if tier.name in layout.tiers):
                    bar = tiers.find_bar(cluster, pool.config, tier, layout.members, now)
                    if bar and not tiers.find_bar(cluster, uncapped, tier, layout.members, now):
                        yield bar
