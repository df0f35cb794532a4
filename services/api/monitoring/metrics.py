"""One API's metrics, in Prometheus's text format.

Gauges are read from the fold at each scrape, and counters count the decisions that this API has
followed since it started. No label is a job, a user or a host, which keeps the series few.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate, chain
from operator import attrgetter
from typing import TypeVar

import prometheus_client as prometheus
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.projections.state.pool import Pool
from tenure.schemas import decisions as d
from tenure.schemas.config.cluster import ROOT
from tenure.schemas.errors import Unavailable
from tenure.schemas.hosts import Condition, HostState
from tenure.schemas.jobs import Outcome
from tenure.schemas.steps import Step
from tenure.schemas.units import WHOLE, Millis, seconds
from tenure.schemas.usage import STEP_BOUNDS_SECONDS, Pulse
from tenure.services.api.monitoring.lag import LagMonitor
from tenure.services.api.monitoring.starvation import StarvationMonitor
from tenure.services.api.replica.follower import Follower, with_timeout

CONTENT_TYPE = "text/plain; version=0.0.4"  # Every version of Prometheus reads this.

prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]


Labels = TypeVar("Labels", bound=tuple[str, ...])


class Metrics:
    def __init__(self, follower: Follower, lag: LagMonitor, starvation: StarvationMonitor) -> None:
        self._follower, self._lag, self._starvation = follower, lag, starvation
        self._starved: Counter[str] = Counter()
        self._counters = DecisionCounters(follower.cluster)
        follower.on_step.append(self._counters.count)
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        self._requests = prometheus.Counter(
            "tenure_requests", "Requests answered.", ["status"], registry=self._registry
        )
        self._request_seconds = prometheus.Histogram(
            "tenure_request_seconds",
            "Time until the response begins, except for long polls.",
            ["route"],
            buckets=STEP_BOUNDS_SECONDS,
            registry=self._registry,
        )
        for status in (200, 429, 500, 503):
            self._requests.labels(status)

    def count_request(self, route: str, status: int, seconds: float | None) -> None:
        self._requests.labels(status).inc()
        if seconds is not None:
            self._request_seconds.labels(route).observe(seconds)

    async def text(self) -> bytes:
        with suppress(Unavailable):  # The other metrics matter most when the database is down.
            async with with_timeout("the database"):
                self._starved = Counter(each.by for each in await self._starvation.starved())
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        for gauges in (_capacity, _queues, _budgets, _tiers):
            yield from gauges(self._follower.cluster, self._follower.now())
        yield from self._counters.collect()
        starved = {(by,): self._starved[by] for by in ("width", "budget")}
        lags = {(service,): lag for service, lag in self._lag.lags().items()}
        yield gauge("starved", "Job widths and budgets that are being starved.", "by", starved)
        yield gauge("service_lag_seconds", "How far a service is behind.", "service", lags)
        yield gauge("journal_step", "The last step folded.", "", {(): self._follower.step})
        yield _step_times(self._lag.leader_heartbeat)


def _step_times(heartbeat: Pulse | None) -> Metric:
    bounds = [*map(str, STEP_BOUNDS_SECONDS), "+Inf"]
    steps = heartbeat.steps if heartbeat else ()
    counts = steps if len(steps) == len(bounds) else [0] * len(bounds)
    return HistogramMetricFamily(
        "tenure_step_seconds",
        "The time that the leader took to decide and commit a step.",
        buckets=list(zip(bounds, accumulate(counts), strict=True)),
        sum_value=heartbeat.step_seconds if heartbeat else 0,
    )


def gauge(name: str, help_text: str, labels: str, values: Mapping[Labels, float]) -> Metric:
    """`labels` has the label names, separated by spaces. `values` is keyed by their values."""
    family = GaugeMetricFamily(f"tenure_{name}", help_text, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _capacity(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    pools = cluster.pools_for(gpus=1)
    owned, healthy, held = ({(pool.name,): 0.0 for pool in pools} for _ in range(3))
    hosts = {(pool.name, state): 0 for pool in pools for state in HostState}
    for pool in pools:
        for name, slots in pool.hosts.items():
            host, members = cluster.hosts[name], (s.member for s in slots.running.values())
            is_healthy = host.lost is None and host.condition is Condition.WELL
            hosts[pool.name, cluster.host_state(name)] += 1
            owned[pool.name,] += slots.size
            healthy[pool.name,] += slots.size * is_healthy
            held[pool.name,] += sum(len(each.gpus) * each.gpu_part for each in members) / WHOLE
    ready = {(pool.name,): pool.ledger.capacity for pool in pools}
    yield gauge("gpus", "GPUs of all hosts.", "pool", owned)
    yield gauge("gpus_healthy", "GPUs of hosts in contact that pass checks.", "pool", healthy)
    yield gauge("gpus_ready", "GPUs of hosts that take runs.", "pool", ready)
    yield gauge("gpus_held", "GPUs that runs hold.", "pool", held)
    yield gauge("hosts", "Hosts in each state.", "pool state", hosts)


def _queues(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    pools = {(p.name, p.unit.lower()): p for p in cluster.pools.values() if p.exists}
    depth, age = {}, {}
    for key, pool in pools.items():
        for kind, jobs in _jobs_by_class(pool).items():
            since = list(map(attrgetter("queued_since"), jobs))
            depth[*key, kind] = len(since)
            age[*key, kind] = seconds(now - min(since, default=now))
    overdue = {
        key: seconds(now - min([now, *(job.reserved.start_by for job in pool.reserved.values())]))
        for key, pool in pools.items()
    }
    running = {key: pool.runs for key, pool in pools.items()}
    yield gauge("jobs_queued", "Jobs that wait in the queue.", "pool unit class", depth)
    yield gauge("queue_age_seconds", "The oldest queued job's wait.", "pool unit class", age)
    yield gauge("jobs_running", "Jobs that have a run.", "pool unit", running)
    yield gauge("promise_overdue_seconds", "The most that a start is late.", "pool unit", overdue)


def _jobs_by_class(pool: Pool) -> dict[str, Iterable[Job]]:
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
    yield gauge("budget_jobs_waiting", "Waiting jobs, including held ones.", "budget", waiting)


def _tiers(cluster: Cluster, now: Millis) -> Iterator[Metric]:
    fleet, pools = cluster.fleet, [pool for pool in cluster.config.pools if pool.tiers]
    tiers = {(pool.name, tier.name): tier for pool in pools for tier in pool.tiers}
    counts = Counter(
        (each.pool, each.tier, "joined" if each.name in cluster.hosts else "coming")
        for each in fleet.grown_hosts.values()
    )
    keys = chain.from_iterable(((*key, "joined"), (*key, "coming")) for key in tiers)
    paused = {key: fleet.pause_of(*key, now) is not None for key in tiers}
    most = {key: tier.max_hosts for key, tier in tiers.items()}
    spent = {(pool.name,): fleet.spent(pool.name, now) for pool in pools}
    caps = {(pool.name,): pool.spending_cap for pool in pools if pool.spending_cap is not None}
    yield gauge("tier_hosts", "A tier's hosts.", "pool tier state", {k: counts[k] for k in keys})
    yield gauge("tier_max_hosts", "The most hosts that a tier may have.", "pool tier", most)
    yield gauge("tier_paused", "1 while a tier may not grow.", "pool tier", paused)
    yield gauge("pool_spent", "What a pool's tiers cost in its spending period.", "pool", spent)
    yield gauge("pool_spending_cap", "The most that a pool's tiers may cost.", "pool", caps)


class DecisionCounters:
    """Each counter starts at 0, or Prometheus would miss its first increase."""

    def __init__(self, cluster: Cluster) -> None:
        self._submitted = self._calls = 0
        self._runs = _zeros(*Outcome)
        self._preemptions = _zeros("job", "host")
        self._promises = _zeros("kept", "late", "ended")
        self._repairs = _zeros(*Condition)
        reserved = (job for pool in cluster.pools.values() for job in pool.reserved.values())
        self._promised = {job.id: job.reserved.start_by for job in reserved}

    def count(self, step: Step) -> None:
        for decision in step.decisions():
            self._count(decision, step.time)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("tenure_jobs_admitted", "Jobs admitted.", self._submitted)
        yield CounterMetricFamily("tenure_calls", "Calls for a person.", self._calls)
        yield _counter("runs", "Runs that ended.", "outcome", self._runs)
        yield _counter("preemptions", "Runs that were preempted.", "for", self._preemptions)
        yield _counter("promises", "Promised starts that are over.", "outcome", self._promises)
        yield _counter("repairs", "Repairs, by how they left the host.", "condition", self._repairs)

    def _count(self, decision: d.Decision, now: Millis) -> None:
        match decision:
            case d.Admit():
                self._submitted += decision.request.size
            case d.Place(job) if job in self._promised:
                self._promises["kept" if now <= self._promised.pop(job) else "late"] += 1
            case d.EndRun():
                self._runs[decision.outcome] += 1
            case d.Reserve(job):
                self._promised[job] = decision.start_by
            case d.Unreserve(job) | d.Finish(job) | d.Hold(job) if job in self._promised:
                del self._promised[job]
                self._promises["ended"] += 1
            case d.Preempt():
                self._preemptions["host" if decision.for_job is None else "job"] += 1
            case d.EndRepair():
                self._repairs[decision.condition] += 1
            case d.CallPerson():
                self._calls += 1


def _zeros(*labels: str) -> Counter[str]:
    return Counter(dict.fromkeys(labels, 0))


def _counter(name: str, help_text: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"tenure_{name}", help_text, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
