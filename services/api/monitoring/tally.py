"""Counts the decisions that this API has followed since it started."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, Metric

from tenure.projections.folds.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas.health import Condition
from tenure.schemas.jobs import Outcome
from tenure.schemas.steps import Step
from tenure.schemas.units import Millis


class Tally:
    """Each count starts at 0, or Prometheus would not see its first rise."""

    def __init__(self, cluster: Cluster) -> None:
        self._submitted = self._calls = 0
        self._runs = _zeros(*Outcome)
        self._preemptions = _zeros("job", "host")
        self._promises = _zeros("kept", "late", "ended")
        self._repairs = _zeros(*Condition)
        reserved = (job for pool in cluster.pools.values() for job in pool.reserved.values())
        self._promised = {job.id: job.promise.start_by for job in reserved}

    def count(self, step: Step) -> None:
        for decision in step.decisions():
            self._count(decision, step.time)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("tenure_jobs_admitted", "Jobs admitted.", self._submitted)
        yield CounterMetricFamily("tenure_calls", "Calls for a person.", self._calls)
        yield _counter("runs", "Runs that ended.", "outcome", self._runs)
        yield _counter("preemptions", "Runs told to leave.", "for", self._preemptions)
        yield _counter("promises", "Promises that are over.", "outcome", self._promises)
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


def _counter(name: str, meaning: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"tenure_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family
