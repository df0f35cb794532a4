"""The geometry of the page's plots. Lengths and positions are percentages of a plot's width."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenure.schemas.http.reports import Spread
from tenure.schemas.units import HOUR, format_seconds, parse_duration, seconds
from tenure.services.simulator.report.tables import wait_classes
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.scoring.use import BudgetScore

MAX_BUDGETS_DRAWN = 30
MOST_TICKS = 6
TIME_STEPS = "1s 10s 1m 5m 15m 1h 3h 6h 1d 2d 7d 14d 30d 90d 365d 3650d"
WAIT_TICKS = "0 1m 10m 1h 8h 2d 14d 90d"
SHORT_WAIT = 10  # seconds. The axis of waits is linear below this, and logarithmic above.


class Tick(NamedTuple):
    at: float
    text: str


class Bullet(NamedTuple):
    budget: BudgetScore
    held: float
    owed: float


class Area(NamedTuple):
    budgeted: str  # SVG paths in a square of 100, whose top is a full cluster
    total: str
    ticks: list[Tick]


class Range(NamedTuple):
    label: str
    colour: int
    spread: Spread
    p50: float
    p90: float
    max: float


def bullets(summaries: Sequence[Summary]) -> dict[str, list[Bullet | None]]:
    """GPU-hours held and owed, by budget and result. With one result, all rows share a scale."""
    scores = [{budget.name: budget for budget in s.budgets} for s in summaries]
    rows = {name: [each.get(name) for each in scores] for name in _budgets_to_draw(summaries)}
    most = {
        name: max(max(b.held_gpu_hours, b.owed_gpu_hours) for b in row if b) or 1
        for name, row in rows.items()
    }
    if len(summaries) == 1:
        most = dict.fromkeys(most, max(most.values(), default=1))
    return {
        name: [_bullet(b, most[name]) if b else None for b in row] for name, row in rows.items()
    }


def _bullet(budget: BudgetScore, most: float) -> Bullet:
    held, owed = budget.held_gpu_hours, budget.owed_gpu_hours
    return Bullet(budget, _percent_of(held, most), _percent_of(owed, most))


def _budgets_to_draw(summaries: Sequence[Summary]) -> list[str]:
    """Each result's worst budget, and then the largest, in the order of the configuration."""
    active = [[b for b in s.budgets if b.owed_gpu_hours or b.held_gpu_hours] for s in summaries]
    everyone = [budget for budgets in active for budget in budgets]
    worst = [min(each, key=lambda b: (b.delivery is None, b.delivery)) for each in active if each]
    ranked = [*worst, *sorted(everyone, key=lambda budget: -budget.owed_gpu_hours)]
    chosen = list(dict.fromkeys(budget.name for budget in ranked))[:MAX_BUDGETS_DRAWN]
    return [name for name in dict.fromkeys(budget.name for budget in everyone) if name in chosen]


def area(s: Summary) -> Area:
    line, length = s.timeline, s.scored_until - s.scored_from
    total = [one + other for one, other in zip(line.budgeted, line.unallocated, strict=True)]
    edges = [min(100, _percent_of(line.interval * (n + 1), length)) for n in range(len(total))]
    step = next((step for step in _times(TIME_STEPS) if length / step <= MOST_TICKS), length)
    times = (n * step for n in range(int(length / step) + 1))
    ticks = [
        Tick(_percent_of(time, length), format_seconds(time) if time else "0") for time in times
    ]
    return Area(_path(edges, line.budgeted), _path(edges, total), ticks)


def _path(edges: list[float], heights: list[float]) -> str:
    steps = (f"V{100 - 100 * min(h, 1):.1f}H{x}" for x, h in zip(edges, heights, strict=True))
    return f"M0 100{''.join(steps)}V100Z"


class WaitPlot:
    """One result gets one panel with every class. Several get a panel for each class."""

    def __init__(self, summaries: Sequence[Summary]) -> None:
        self._results = [(s.label, wait_classes(s)) for s in summaries]
        spreads = [spread for _, classes in self._results for spread in classes.values()]
        waits = (wait for s in spreads for wait in (s.p50, s.p90, s.p99, s.max) if wait)
        self._longest = 1.5 * max(seconds(HOUR), *waits, 0)
        times = (time for time in _times(WAIT_TICKS) if time <= self._longest)
        self.ticks = [Tick(self._at(time), format_seconds(time) if time else "0") for time in times]

    def panels(self) -> Iterator[tuple[str, list[Range]]]:
        first = self._results[0][1]
        if len(self._results) == 1:
            yield "", [self._range(name, 0, s) for name, s in first.items() if s.jobs]
            return
        for name in first:
            rows = [self._range(label, n, by[name]) for n, (label, by) in enumerate(self._results)]
            if rows := [row for row in rows if row.spread.jobs]:
                yield name, rows

    def _range(self, label: str, colour: int, s: Spread) -> Range:
        return Range(label, colour, s, self._at(s.p50), self._at(s.p90), self._at(s.max))

    def _at(self, wait: float | None) -> float:
        """A wait that never ended is at the far edge."""
        if wait is None:
            return 100
        return _percent_of(math.log1p(wait / SHORT_WAIT), math.log1p(self._longest / SHORT_WAIT))


def losses(summaries: Sequence[Summary]) -> list[list[float]]:
    """For each result: the work lost, the rest of the work at risk, and the overhead."""
    hours = [s.gpu_hours for s in summaries]
    most = max(h.at_risk + h.overhead for h in hours) or 1
    rows = ((h.lost, h.at_risk - h.lost, h.overhead) for h in hours)
    return [[_percent_of(amount, most) for amount in row] for row in rows]


def _times(durations: str) -> list[float]:
    return [seconds(parse_duration(each)) for each in durations.split()]


def _percent_of(amount: float, whole: float) -> float:
    return round(100 * amount / whole, 2)
