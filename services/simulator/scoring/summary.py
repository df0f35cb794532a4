"""A schedule's figures, as summary.json holds them. Times are seconds; a null has no basis."""

from collections.abc import Sequence

from tenure.projections.flow import Stability
from tenure.schemas.frozen import Frozen
from tenure.schemas.report import Repairs, Spread
from tenure.services.simulator.baselines.estimates import EstimateError
from tenure.services.simulator.schedule import Refused
from tenure.services.simulator.scoring.bills import Bill
from tenure.services.simulator.scoring.lost_work import LostWork
from tenure.services.simulator.scoring.outages import FaultScore
from tenure.services.simulator.scoring.starvation import Judgement
from tenure.services.simulator.scoring.timeline import Timeline
from tenure.services.simulator.scoring.use import PoolScore, Use


class Capped(Frozen, frozen=True):
    """A budget's jobs that a cap held back at some time, and what held back the first."""

    budget: str
    jobs: int
    reason: str


class Summary(Use, frozen=True):
    """Counts, `gpu_hours` and promises cover the whole trace; all else, the scored period."""

    label: str
    policy: str
    verdict: Stability
    gpus: int  # the most at once
    stop_delay: float
    restart_cost: float

    jobs: int
    finished: int
    withdrawn: int
    refused: list[Refused]
    stuck: list[str]
    why_stuck: str
    capped: list[Capped]
    fractions_rounded_up: int
    preemptions: int
    gpu_hours: LostWork

    promises: int
    promises_broken: int
    promises_withdrawn: int
    promises_ended: int
    promised_ahead: Spread

    scored: str
    scored_from: float
    scored_until: float
    protection_declared_gpu_hours: float
    protection_used_gpu_hours: float
    repairs: Repairs
    preemptions_per_job: float | None
    waiting_gangs_promised: float | None
    wait: Spread
    wait_debug: Spread
    wait_unallocated: Spread
    wait_by_width: dict[str, Spread]
    stretch: float | None
    stretch_by_width: dict[str, float | None]
    starvation: Judgement
    timeline: Timeline
    pools: list[PoolScore]  # if several had GPUs
    tiers: list[Bill]
    boot_delay: float
    ignored: Sequence[str] = ()  # what the files ask for, and this policy knows nothing of
    faults: FaultScore | None = None
    estimates: EstimateError | None = None  # for a policy that is told durations
