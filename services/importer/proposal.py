"""Proposes the cluster that a history ran on, and the terms that its jobs would have had."""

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
OWN_PART = "own"  # the leaf for jobs that ran in a budget before it was divided

ROUNDED_UP = "took parts of several hosts: rounded up to whole ones"
TOO_WIDE = "wider than the cluster"

Pools = tuple[PoolConfig, ...]


class Proposal:
    def __init__(self, history: ImportedHistory, choices: ImportOptions) -> None:
        self._history, self._choices = history, choices
        hosts, pools = _fleet(history, choices)
        self._sizes = Counter(host.gpus for host in hosts if host.gpus)
        for tier in (tier for pool in pools for tier in pool.tiers if tier.host.gpus):
            self._sizes[tier.host.gpus] += tier.max_hosts
        self.capacity = sum(size * count for size, count in self._sizes.items())
        self._largest = max(self._sizes, default=0)
        budgets = _budgets(history, choices)
        self._divided = {parent_of(budget.name) for budget in budgets}
        self.cluster = ClusterFile(self._config(budgets, pools), hosts)

    def fitting(self, jobs: Iterable[PastRun]) -> Iterator[PastRun]:
        """The jobs that these hosts can run."""
        for job in jobs:
            if (gpus := self.gpus(job)) is None:
                self._history.skipped.add(TOO_WIDE, f"job {job.job}")
                continue
            if gpus != job.gpus:
                self._history.adjusted.add(ROUNDED_UP, f"job {job.job}")
            yield job

    def gpus(self, job: PastRun) -> float | None:
        if job.gpus <= self._largest or job.wishes.needs.hosts:
            return job.gpus
        big_enough = (size for size, count in self._sizes.items() if size * count >= job.gpus)
        return min((math.ceil(job.gpus / size) * size for size in big_enough), default=None)

    def budget(self, job: PastRun) -> str:
        return f"{job.budget}/{OWN_PART}" if job.budget in self._divided else job.budget

    def min_runtime(self, job: PastRun) -> Millis:
        if self._history.cluster and (self._choices.min_runtime is None or not job.min_runtime):
            return job.min_runtime or 0
        if self._choices.min_runtime is not None:
            return self._choices.min_runtime
        usual = SMALL_MIN_RUNTIME if job.gpus <= WIDEST_SMALL_JOB else WIDE_MIN_RUNTIME
        return min(usual, job.min_runtime or usual)

    def _config(self, budgets: tuple[Budget, ...], pools: Pools) -> Config:
        runs, known = self._history.runs, self._history.cluster
        policy = known.config.policy if known else Config().policy
        longest = max(policy.max_min_runtime, max(map(self.min_runtime, runs)))
        listed = {budget.name for budget in budgets}
        own_parts = (Budget(name, 1.0) for name in sorted(set(map(self.budget, runs)) - listed))
        weighed = tuple(
            replace(pool, weights=tuple(each for each in pool.weights if each.budget in listed))
            for pool in pools
        )
        policy = replace(policy, max_min_runtime=longest)
        config = Config((*budgets, *own_parts), policy, pools=weighed)
        if fault := find_config_fault(config):
            raise BadInput(f"{fault} Another --budget-by may do.")
        return config


def _fleet(history: ImportedHistory, choices: ImportOptions) -> tuple[tuple[HostSpec, ...], Pools]:
    """The journal's own unless others are asked for. Its tiers will grow their hosts again."""
    if history.cluster and choices.keeps_hosts:
        config = history.cluster.config.without_secrets()
        hosts = tuple(h for h in history.cluster.hosts if not config.is_tiers_name(h.name))
        if hosts or any(pool.tiers for pool in config.pools):
            return hosts, config.pools
    return _equal_hosts(history, choices), ()


def _equal_hosts(history: ImportedHistory, choices: ImportOptions) -> tuple[HostSpec, ...]:
    known = history.cluster.hosts if history.cluster else ()
    largest = max((host.gpus for host in known), default=0)
    size = choices.host_gpus or history.host_gpus or largest or DEFAULT_HOST_GPUS
    capacity = history.capacity or sum(host.gpus for host in known) or _most_at_once(history.runs)
    count = choices.hosts or max(1, math.ceil(capacity / size))
    if count > MAX_HOSTS:
        raise BadInput(
            f"{capacity:,.0f} GPUs take over {MAX_HOSTS:,} hosts of {size}. "
            "Raise --host-gpus, or give --hosts."
        )
    return tuple(default_host(f"gpu-{number}", size) for number in range(1, count + 1))


def _most_at_once(runs: list[PastRun]) -> float:
    """A busy lab has filled its cluster at some time."""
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


def _budgets(history: ImportedHistory, choices: ImportOptions) -> tuple[Budget, ...]:
    """The journal's own, or else each with its percent of the GPU time that was used."""
    if history.cluster and (choices.budget_by or "budget").lower() == "budget":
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
