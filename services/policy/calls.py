"""Calls for a person. Each stays in the fold until the webhook has it, so a crash loses none."""

from collections.abc import Iterator

from tenure.projections.folds.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas.events import CallEnded
from tenure.schemas.units import Millis
from tenure.services.policy.details import with_detail


def call_person(
    cluster: Cluster, reason: str, host: str | None = None, job: int | None = None
) -> Iterator[d.Decision]:
    if cluster.config.health.webhook is not None:
        yield d.CallPerson(cluster.last_call + 1, host, job, reason)


def called(cluster: Cluster, now: Millis, event: CallEnded) -> Iterator[d.Decision]:
    if event.number not in cluster.calls:
        yield d.Refuse(d.Refusal.REPEATED, f"call {event.number} is not waiting to be made")
    else:
        outcome = "given up" if event.fault else "the webhook took it"
        yield d.EndCall(event.number, with_detail(outcome, event.fault))
