"""The figures that policies are compared by. Each comes with its worst class, or its caveat."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tenure.schemas.report import Spread
from tenure.services.simulator.history import AS_IT_HAPPENED
from tenure.services.simulator.report import figures as f
from tenure.services.simulator.scoring.summary import Summary


class Score(NamedTuple):
    text: str
    beside: str  # the worst class's figure
    whose: str = ""  # and its name
    merit: float | None = None  # The higher is the better.


class Measure(NamedTuple):
    name: str
    beside: str
    of: Callable[[Summary], Score]


NO_SCORE = Score(f.NO_FIGURE, "")


def wait_classes(s: Summary) -> dict[str, Spread]:
    widths = {f"{name} GPUs": spread for name, spread in s.wait_by_width.items()}
    return {
        "all budgeted": s.wait,
        "debug": s.wait_debug,
        **widths,
        "unallocated": s.wait_unallocated,
    }


def _delivery(s: Summary, field: str) -> Score:
    parts = [(getattr(b, field), b.name) for b in s.budgets if getattr(b, field) is not None]
    if not parts:
        return NO_SCORE
    whole, (least, whose) = getattr(s, field), min(parts)
    return Score(f.percent(whole, 1), f.percent(least, 1), whose if least < 1 else "", whole)


def _occupancy(s: Summary) -> Score:
    goodput = "" if s.policy == AS_IT_HAPPENED else f.percent(s.goodput, 1)
    return Score(f.percent(s.occupancy, 1), goodput, merit=s.occupancy)


def _wait(s: Summary, rank: str) -> Score:
    def length(spread: Spread) -> float:
        return math.inf if (seconds := getattr(spread, rank)) is None else float(seconds)

    if not s.wait.jobs:
        return NO_SCORE
    classes = [(f"{name} GPUs", spread) for name, spread in s.wait_by_width.items()]
    classes += [("debug", s.wait_debug), *((budget.name, budget.wait) for budget in s.budgets)]
    whose, worst = max((each for each in classes if each[1].jobs), key=lambda each: length(each[1]))
    whose = whose if length(worst) else ""
    return Score(f.wait(s.wait, rank), f.wait(worst, rank), whose, -length(s.wait))


def _stretch(s: Summary) -> Score:
    if s.stretch is None:
        return NO_SCORE
    worst, whose = max((figure or 0, name) for name, figure in s.stretch_by_width.items())
    whose = f"{whose} GPUs" if worst > 1 else ""
    return Score(f.number(s.stretch), f.number(worst), whose, -s.stretch)


def _preemptions(s: Summary) -> Score:
    if s.policy == AS_IT_HAPPENED:
        return NO_SCORE
    at_risk = s.gpu_hours.at_risk / (s.gpu_hours.held or 1)
    return Score(f"{s.preemptions:,}", f.percent(at_risk, 1))


MEASURES = (
    Measure("Delivery", "worst budget", lambda s: _delivery(s, "delivery")),
    Measure("Daily delivery", "worst budget", lambda s: _delivery(s, "daily_delivery")),
    Measure("Occupancy", "goodput", _occupancy),
    Measure("Wait p50", "worst class", lambda s: _wait(s, "p50")),
    Measure("Wait p90", "worst class", lambda s: _wait(s, "p90")),
    Measure("Stretch", "worst width", _stretch),
    Measure("Preemptions", "GPU time at risk", _preemptions),
)
