"""Reports on a period, and on what runs used. docs/managers.md defines each metric.

A ratio is from 0 to 1, and is null if there is nothing to divide by.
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
    """The metrics of a budget's subtree, a user, a pool, a pair of those, or the whole report.

    `budget`, `user` and `pool` say which, and `name` joins them. In a pair, a budget stands for
    its own jobs alone, so that the rows add up to the total.

    Owned and healthy GPU-hours are always those of the whole pools. Held ones include the
    unallocated. `share` is the budget's mean fraction of the pools. `measured_part` is the fraction
    of the held GPU-hours whose load is known, and `utilization` covers only those. Protection,
    `runs` and `preemptions` count the runs with GPUs that ended in the period. Lost GPU-hours are
    those whose work was thrown away then, so some may have been held before it.

    `held_cpu_hours` are those of jobs and roles with no GPU. `cost` is `gpu_cost` plus `cpu_cost`,
    and `unallocated_cost` is the part of it that unallocated runs made.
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
    lost_gpu_hours: float = 0

    held_cpu_hours: float = 0
    gpu_cost: float = 0
    cpu_cost: float = 0
    unallocated_cost: float = 0
    cost: float = 0

    budget: str | None = None
    user: str | None = None
    pool: str | None = None


class PricePeriod(Frozen, frozen=True):
    """A part of a report's period in which a pool had these prices."""

    pool: str
    since: float
    until: float
    gpu_hour_price: float
    cpu_hour_price: float


class Move(Frozen, frozen=True):
    """A budget moved in a report's period. What it used before `time` is under its old name."""

    time: float
    budget: str
    to: str


class Spread(Frozen, frozen=True):
    """Percentiles by nearest rank. One is null if there are no jobs, or its job never started."""

    jobs: int
    p50: float | None
    p90: float | None
    p99: float | None
    max: float | None


class Waits(Frozen, frozen=True):
    """The waits for a first start, of the jobs of one class that began to wait in the period."""

    name: str  # "debug", "1-8", "9-64", "65+" or "unallocated"
    all: Spread
    started: Spread


class Repairs(Frozen, frozen=True):
    """Sick hosts that came back to service, and those that were found `broken`."""

    without_person: int = 0
    with_person: int = 0
    broken: int = 0


class BudgetSeries(Frozen, frozen=True):
    """A subtree's mean GPUs in each interval.

    `share` is its share of the healthy GPUs. `held` and `owed` count only its budgeted runs.
    """

    name: str
    share: list[float]
    held: list[float]
    owed: list[float]
    use: Sequence[float | None] = ()
    standing: Sequence[float | None] = ()


class Series(Frozen, frozen=True):
    """A value for each `interval` seconds from the report's `since`. The last may be shorter.

    `unallocated`, like `occupancy`, is a fraction of the healthy GPUs.
    """

    interval: float
    times: list[float]
    availability: list[float | None]
    occupancy: list[float | None]
    unallocated: list[float | None]
    budgets: list[BudgetSeries]


class Report(Frozen, frozen=True):
    """A report. Its period is the one that was asked for, cut to the time that the cluster existed.

    Rows of budgets are in the order of the tree. Other rows are sorted by the GPU time they held,
    and pairs by their names. `prices` is empty if no pool had a price in the period. With
    `current_prices`, they are those of when the report was made, and not those of the period.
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
    then_by: Grouping | None = None
    prices: Sequence[PricePeriod] = ()
    moves: Sequence[Move] = ()
    current_prices: bool = False


class Scope(StrEnum):
    JOB = "job"
    USER = "user"
    BUDGET = "budget"


class UsageView(Frozen, frozen=True):
    """What a job, a user or a budget used. Null is unknown.

    `mean_load` and `idle_part` are from 0 to 1, and cover the `measured_gpu_seconds` whose load is
    known. The peaks are those of one GPU, and of one run on one host.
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
