"""The cluster as gauges, read from the fold at each scrape. No label is a job, user or host."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from prometheus_client.core import GaugeMetricFamily, Metric

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.pool import Pool
from tenure.schemas.config import ROOT
from tenure.schemas.health import Condition
from tenure.schemas.hosts import HostState
from tenure.schemas.units import WHOLE, Millis, seconds

Labels = TypeVar("Labels", bound=tuple[str, ...])


def gauge(name: str, meaning: str, labels: str, values: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(f"tenure_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def cluster_gauges(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    for part in (_capacity, _queues, _budgets, _tiers):
        yield from part(cluster, now)


def _capacity(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    pools = cluster.pools_for(gpus=1)
    owned, healthy, held = ({(pool.name,): 0.0 for pool in pools} for _ in range(3))
    hosts = {(pool.name, state): 0 for pool in pools for state in HostState}
    for pool in pools:
        for name, slots in pool.hosts.items():
            host, members = cluster.hosts[name], (s.member for s in slots.holders.values())
            is_healthy = host.lost is None and host.condition is Condition.WELL
            hosts[pool.name, cluster.host_state(name)] += 1
            owned[pool.name,] += slots.size
            healthy[pool.name,] += slots.size * is_healthy
            held[pool.name,] += sum(len(each.gpus) * each.gpu_part for each in members) / WHOLE
    ready = {(pool.name,): pool.ledger.capacity for pool in pools}
    yield gauge("gpus", "GPUs of all hosts.", "pool", owned)
    yield gauge("gpus_healthy", "GPUs of hosts that are heard and pass checks.", "pool", healthy)
    yield gauge("gpus_ready", "GPUs of hosts that take runs.", "pool", ready)
    yield gauge("gpus_held", "GPUs that runs hold.", "pool", held)
    yield gauge("hosts", "Hosts in each state.", "pool state", hosts)


def _queues(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    pools = {(p.name, p.unit.lower()): p for p in cluster.pools.values() if p.exists}
    depth, age = {}, {}
    for key, pool in pools.items():
        for kind, jobs in _lines(pool).items():
            since = list(map(attrgetter("queued_since"), jobs))
            depth[*key, kind] = len(since)
            age[*key, kind] = seconds(now - min(since, default=now))
    overdue = {
        key: seconds(now - min([now, *(job.promise.start_by for job in pool.reserved.values())]))
        for key, pool in pools.items()
    }
    running = {key: pool.runs for key, pool in pools.items()}
    yield gauge("jobs_queued", "Jobs that wait for room.", "pool unit class", depth)
    yield gauge("queue_age_seconds", "The longest that one has waited.", "pool unit class", age)
    yield gauge("jobs_running", "Jobs that have a run.", "pool unit", running)
    yield gauge("promise_overdue_seconds", "How late the latest promise is.", "pool unit", overdue)


def _lines(pool: Pool) -> dict[str, Iterable[Job]]:
    return {
        "budgeted": pool.budgeted,
        "unallocated": pool.unallocated,
        "reserved": pool.reserved.values(),
    }


def _budgets(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    accounts = {
        (pool.name, pool.unit.lower(), name): account
        for pool in cluster.pools.values()
        if pool.ledger.capacity or pool.runs
        for name, account in pool.ledger.accounts.items()
        if name != ROOT
    }
    shares = {key: float(each.share) for key, each in accounts.items()}
    held = {key: each.held for key, each in accounts.items()}
    standings = {key: each.standing(now) for key, each in accounts.items() if each.due.rate}
    waiting = {(name,): cluster.waiting[name] for name in cluster.leaves}
    labels = "pool unit budget"
    yield gauge("budget_share", "A budget's fraction of the pool.", labels, shares)
    yield gauge("budget_held", "GPUs or CPUs that its subtree is charged for now.", labels, held)
    yield gauge("budget_standing", "Use over due. Lower goes first.", labels, standings)
    yield gauge("budget_jobs_waiting", "Its waiting jobs, held ones too.", "budget", waiting)


def _tiers(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    fleet, pools = cluster.fleet, [pool for pool in cluster.config.pools if pool.tiers]
    tiers = {(pool.name, tier.name): tier for pool in pools for tier in pool.tiers}
    counts = Counter(
        (each.pool, each.tier, "joined" if each.name in cluster.hosts else "coming")
        for each in fleet.machines.values()
    )
    keys = chain.from_iterable(((*key, "joined"), (*key, "coming")) for key in tiers)
    paused = {key: fleet.pause_of(*key, now) is not None for key in tiers}
    most = {key: tier.max_hosts for key, tier in tiers.items()}
    spent = {(pool.name,): fleet.spent(pool.name, now) for pool in pools}
    caps = {(pool.name,): pool.spending_cap for pool in pools if pool.spending_cap is not None}
    yield gauge("tier_hosts", "A tier's hosts.", "pool tier state", {k: counts[k] for k in keys})
    yield gauge("tier_max_hosts", "The most that it may have.", "pool tier", most)
    yield gauge("tier_paused", "1 while no host is asked of it.", "pool tier", paused)
    yield gauge("pool_spent", "What a pool's tiers cost in its spending period.", "pool", spent)
    yield gauge("pool_spending_cap", "The most that they may cost.", "pool", caps)
