"""All of one API's metrics, in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

import prometheus_client as prometheus
from prometheus_client.core import HistogramMetricFamily, Metric

from tenure.schemas.errors import Unavailable
from tenure.schemas.monitoring import STEP_BOUNDS_SECONDS, Pulse
from tenure.services.api.follower import Follower, patiently
from tenure.services.api.monitoring.gauges import cluster_gauges, gauge
from tenure.services.api.monitoring.lag import LagWatch
from tenure.services.api.monitoring.tally import Tally
from tenure.services.api.starvation import StarvationWatch

CONTENT_TYPE = "text/plain; version=0.0.4"  # which every Prometheus reads

prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self, follower: Follower, lag: LagWatch, starvation: StarvationWatch) -> None:
        self._follower, self._lag, self._starvation = follower, lag, starvation
        self._starved: Counter[str] = Counter()
        self._tally = Tally(follower.cluster)
        follower.on_step.append(self._tally.count)
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(self)
        self._requests = prometheus.Counter(
            "tenure_requests", "Requests answered.", ["status"], registry=self._registry
        )
        self._request_seconds = prometheus.Histogram(
            "tenure_request_seconds",
            "The time until an answer begins, long polls aside.",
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
        with suppress(Unavailable):  # With the database down, the rest matters all the more.
            async with patiently("the database"):
                self._starved = Counter(each.by for each in await self._starvation.starved())
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from cluster_gauges(self._follower.cluster, self._follower.now())
        yield from self._tally.collect()
        starved = {(by,): self._starved[by] for by in ("width", "budget")}
        lags = {(service,): lag for service, lag in self._lag.lags().items()}
        yield gauge("starved", "Widths and budgets that are left waiting.", "by", starved)
        yield gauge("service_lag_seconds", "How far a service is behind.", "service", lags)
        yield gauge("journal_step", "The last step folded.", "", {(): self._follower.step})
        yield _step_times(self._lag.pulse)


def _step_times(pulse: Pulse | None) -> Metric:
    bounds = [*map(str, STEP_BOUNDS_SECONDS), "+Inf"]
    counts = pulse.steps if pulse and len(pulse.steps) == len(bounds) else [0] * len(bounds)
    return HistogramMetricFamily(
        "tenure_step_seconds",
        "The time that the leader took to decide and commit a step.",
        buckets=list(zip(bounds, accumulate(counts), strict=True)),
        sum_value=pulse.step_seconds if pulse else 0,
    )
