"""What the faults of hosts cost."""

import math

from tenure.projections.metrics.waits import spread
from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Condition
from tenure.schemas.jobs import Outcome
from tenure.schemas.report import Repairs, Spread
from tenure.schemas.units import seconds
from tenure.services.simulator.schedule import Schedule
from tenure.services.simulator.scoring.period import Period


class FaultScore(Frozen, frozen=True):
    """Faults of one host that overlap count as one, of the worst kind before it was empty."""

    degraded: int
    dead: int
    time_to_empty: Spread  # of the degraded, where `jobs` counts hosts
    runs_lost: int
    promises_ended: int
    out_of_service: float | None  # the part of all GPU time in the scored period, once empty


def score_faults(schedule: Schedule, out_of_service: float | None) -> FaultScore:
    outages = schedule.outages
    degraded = [outage for outage in outages if outage.kind is Condition.DEGRADED]
    return FaultScore(
        degraded=len(degraded),
        dead=len(outages) - len(degraded),
        time_to_empty=spread(
            math.inf if each.empty is None else seconds(each.empty - each.start)
            for each in degraded
        ),
        runs_lost=sum(run.outcome is Outcome.LOST for job in schedule.jobs for run in job.runs),
        promises_ended=sum(promise.faulted for job in schedule.jobs for promise in job.promises),
        out_of_service=out_of_service,
    )


def count_repairs(schedule: Schedule, period: Period) -> Repairs:
    """No simulated repair fails, so none takes a person."""
    returns = (outage.back for outage in schedule.outages if outage.back is not None)
    return Repairs(without_person=sum(period.start <= time < period.end for time in returns))
