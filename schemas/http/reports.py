"""A report on a period: the four metrics, and what explains them. docs/managers.md defines each.

Times are Unix times, and waits are seconds. A ratio is from 0 to 1, and null if it has no basis.
"""

from collections.abc import Sequence
from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import DAY

LONGEST_PERIOD = 400 * DAY
MAX_POINTS = 1000  # of one series
MAX_POINTS_IN_ALL = 200_000  # of all budgets' series


class Grouping(StrEnum):
    BUDGET = "budget"
    USER = "user"
    POOL = "pool"


class Figures(Frozen, frozen=True):
    """Of a budget's subtree, a user, a pool, or all that the report covers.

    `owned` and `healthy` are always the pools'. `held` includes `unallocated`. `share` is the mean
    part of the pools that was a budget's. `measured_part` is the part of `held` whose load is
    known, and `utilization` is over that. The last four count the runs that ended in the period.
    """

    name: str
    purpose: str
    share: float | None

    availability: float | None
    occupancy: float | None
    delivery: float | None
    daily_delivery: float | None
    utilization: float | None
    measured_part: float | None
    unallocated_part: float | None

    owned_gpu_hours: float
    healthy_gpu_hours: float
    held_gpu_hours: float
    unallocated_gpu_hours: float
    owed_gpu_hours: float
    delivered_gpu_hours: float

    protection_declared_gpu_hours: float
    protection_used_gpu_hours: float
    runs: int
    preemptions: int


class Spread(Frozen, frozen=True):
    """Percentiles by nearest rank. One is null with no jobs, or if its job never started."""

    jobs: int
    p50: float | None
    p90: float | None
    p99: float | None
    max: float | None


class Waits(Frozen, frozen=True):
    """For a first start, of a class's jobs that began to ask for GPUs in the period."""

    name: str  # "debug", "1-8", "9-64", "65+" or "unallocated"
    all: Spread
    started: Spread


class Repairs(Frozen, frozen=True):
    """Sick hosts that came back to service, and those that were found `broken`."""

    without_person: int = 0
    with_person: int = 0
    broken: int = 0


class BudgetSeries(Frozen, frozen=True):
    """A budget with its subtree, in each interval.

    `share`, `held` and `owed` are mean GPUs: its share of the healthy ones, and what its budgeted
    runs held and were owed. `use` and `standing` are as last sampled by the interval's end: its GPU
    time over its due within the policy's window, and the standing that the queue is ordered by.
    Both are null if no GPUs were due to it.
    """

    name: str
    share: list[float]
    held: list[float]
    owed: list[float]
    use: Sequence[float | None] = ()
    standing: Sequence[float | None] = ()


class Series(Frozen, frozen=True):
    """A value for each `interval` seconds from the report's `since`. The last may be shorter.

    `unallocated` is over the healthy GPUs, as `occupancy` is.
    """

    interval: float
    times: list[float]
    availability: list[float | None]
    occupancy: list[float | None]
    unallocated: list[float | None]
    budgets: list[BudgetSeries]


class Report(Frozen, frozen=True):
    """The period is the part of the one asked for that the cluster has lived through.

    Budgets' `rows` are in the order of the tree, and others by what they held.
    """

    since: float
    until: float
    pool: str | None
    budget: str | None
    user: str | None
    by: Grouping
    total: Figures
    rows: list[Figures]
    waits: list[Waits]
    repairs: Repairs
    series: Series | None = None


class Scope(StrEnum):
    JOB = "job"
    USER = "user"
    BUDGET = "budget"


class UsageView(Frozen, frozen=True):
    """What a job, a user or a budget used. Null is unknown.

    `mean_load` and `idle_part` are from 0 to 1, over the `measured_gpu_seconds` whose load is
    known. The peaks are of one GPU, and of one run on one host.
    """

    scope: Scope
    name: str
    gpu_seconds: float
    measured_gpu_seconds: float
    mean_load: float | None
    idle_part: float | None
    peak_gpu_memory_bytes: int | None
    cpu_seconds: float
    peak_memory_bytes: int | None
