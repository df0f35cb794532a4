"""Proposes the cluster that a history ran on, and each job's GPUs, budget and minimum runtime."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec.structs import replace

from tenure.schemas.config.cluster import Budget, Config, find_config_fault, parent_of
from tenure.schemas.config.host_tables import MAX_HOSTS, default_host
from tenure.schemas.config.pools import PoolConfig
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import HostSpec
from tenure.schemas.units import HOUR, Millis
from tenure.services.importer.history import ImportedHistory, PastRun
from tenure.services.importer.options import ImportOptions

DEFAULT_HOST_GPUS = 8
WIDEST_SMALL_JOB = 8
SMALL_MIN_RUNTIME, WIDE_MIN_RUNTIME = HOUR, 4 * HOUR
LEAST_PERCENT = 0.01
OWN_LEAF = "own"  # Jobs that ran in a budget before it had children go to this child of it.

ROUNDED_UP = "took parts of several hosts: rounded up to whole ones"
TOO_WIDE = "wider than the cluster"

Pools = tuple[PoolConfig, ...]


class Proposal:
    def __init__(self, history: ImportedHistory, options: ImportOptions) -> None:
        self._history, self._options = history, options
        hosts, pools = _hosts_and_pools(history, options)
        self._hosts_by_size = Counter(host.gpus for host in hosts if host.gpus)
        for tier in (tier for pool in pools for tier in pool.tiers if tier.host.gpus):
            self._hosts_by_size[tier.host.gpus] += tier.max_hosts
        self.capacity = sum(size * count for size, count in self._hosts_by_size.items())
        self._largest = max(self._hosts_by_size, default=0)
        budgets = _budgets(history, options)
        self._parents = {parent_of(budget.name) for budget in budgets}
        self.cluster = ClusterFile(self._config(budgets, pools), hosts)

    def jobs_that_fit(self, jobs: Iterable[PastRun]) -> Iterator[PastRun]:
        for job in jobs:
            if (gpus := self.gpus(job)) is None:
                self._history.skipped.add(TOO_WIDE, f"job {job.job}")
                continue
            if gpus != job.gpus:
                self._history.adjusted.add(ROUNDED_UP, f"job {job.job}")
            yield job

    def gpus(self, job: PastRun) -> float | None:
        """A gang's GPUs are rounded up to whole hosts. None if the job is too wide to run."""
        if job.gpus <= self._largest or job.options.needs.hosts:
            return job.gpus
        big_enough = (
            size for size, count in self._hosts_by_size.items() if size * count >= job.gpus
        )
        return min((math.ceil(job.gpus / size) * size for size in big_enough), default=None)

    def budget(self, job: PastRun) -> str:
        return f"{job.budget}/{OWN_LEAF}" if job.budget in self._parents else job.budget

    def min_runtime(self, job: PastRun) -> Millis:
        if self._history.cluster and (self._options.min_runtime is None or not job.min_runtime):
            return job.min_runtime or 0
        if self._options.min_runtime is not None:
            return self._options.min_runtime
        default = SMALL_MIN_RUNTIME if job.gpus <= WIDEST_SMALL_JOB else WIDE_MIN_RUNTIME
        return min(default, job.min_runtime or default)

    def _config(self, budgets: tuple[Budget, ...], pools: Pools) -> Config:
        runs, known = self._history.runs, self._history.cluster
        policy = known.config.policy if known else Config().policy
        longest = max(policy.max_min_runtime, max(map(self.min_runtime, runs)))
        listed = {budget.name for budget in budgets}
        own_leaves = (Budget(name, 1.0) for name in sorted(set(map(self.budget, runs)) - listed))
        kept_pools = tuple(
            replace(pool, weights=tuple(each for each in pool.weights if each.budget in listed))
            for pool in pools
        )
        policy = replace(policy, max_min_runtime=longest)
        config = Config((*budgets, *own_leaves), policy, pools=kept_pools)
        if fault := find_config_fault(config):
            raise BadInput(f"{fault} Try another --budget-by.")
        return config


def _hosts_and_pools(
    history: ImportedHistory, options: ImportOptions
) -> tuple[tuple[HostSpec, ...], Pools]:
    """A journal's own, unless a flag asks for others. The simulation grows a tier's hosts anew."""
    if history.cluster and options.keeps_hosts:
        config = history.cluster.config.without_secrets()
        hosts = tuple(h for h in history.cluster.hosts if not config.is_tier_host(h.name))
        if hosts or any(pool.tiers for pool in config.pools):
            return hosts, config.pools
    return _identical_hosts(history, options), ()


def _identical_hosts(history: ImportedHistory, options: ImportOptions) -> tuple[HostSpec, ...]:
    known = history.cluster.hosts if history.cluster else ()
    largest = max((host.gpus for host in known), default=0)
    size = options.host_gpus or history.host_gpus or largest or DEFAULT_HOST_GPUS
    capacity = history.capacity or sum(host.gpus for host in known) or _peak_gpus(history.runs)
    count = options.hosts or max(1, math.ceil(capacity / size))
    if count > MAX_HOSTS:
        raise BadInput(
            f"{capacity:,.0f} GPUs take over {MAX_HOSTS:,} hosts of {size}. "
            "Raise --host-gpus, or give --hosts."
        )
    return tuple(default_host(f"gpu-{number}", size) for number in range(1, count + 1))


def _peak_gpus(runs: list[PastRun]) -> float:
    """The most GPUs that were held at once. A busy lab has filled its cluster at some time."""
    ending = iter(sorted(runs, key=attrgetter("end")))
    next_to_end = next(ending, None)
    most = held = 0.0
    for run in sorted(runs, key=attrgetter("start")):
        held += run.gpus
        while next_to_end and next_to_end.end <= run.start:
            held -= next_to_end.gpus
            next_to_end = next(ending, None)
        most = max(most, held, run.gpus)
    return most


def _budgets(history: ImportedHistory, options: ImportOptions) -> tuple[Budget, ...]:
    """A journal's own budgets. For other sources, each weighs its percent of the GPU time."""
    if history.cluster and (options.budget_by or "budget").lower() == "budget":
        return history.cluster.config.budgets
    by_leaf, used = dict[str, float](), dict[str, float]()
    for run in history.runs:
        by_leaf[run.budget] = by_leaf.get(run.budget, 0) + run.gpus * run.work
    for name, work in by_leaf.items():
        while name:
            used[name], name = used.get(name, 0) + work, parent_of(name)
    total = sum(by_leaf.values()) or 1
    percents = {name: round(100 * work / total, 2) for name, work in used.items()}
    names = sorted(percents, key=lambda name: name.split("/"))
    return tuple(Budget(name, max(percents[name], LEAST_PERCENT)) for name in names)
