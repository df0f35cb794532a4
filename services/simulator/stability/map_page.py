"""Draws the study as one page: a map of verdicts for each policy, and plots of completion time."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import jinja2

from tenure.projections.accounting.flow_balance import Stability
from tenure.services.simulator.stability.cell import Cell
from tenure.services.simulator.stability.study import CaseResult

LEFT, RIGHT, TOP, BOTTOM = 46, 330, 12, 200  # of a plot's frame, in a picture of 345 by 245


class Point(NamedTuple):
    x: float
    y: float
    result: CaseResult


class Plot(NamedTuple):
    """Both axes are logarithmic."""

    title: str
    xs: list[tuple[float, str]]
    ys: list[tuple[float, str]]
    lines: list[tuple[str, list[Point]]]  # A policy's line breaks at a cell with no point.


def render_map(results: Sequence[CaseResult]) -> str:
    """The results' cells differ in theta and load, and may in their seeds."""
    source = Path(__file__).with_name("map.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["figure"] = figure
    loads = sorted({result.cell.load for result in results})
    return environment.from_string(source).render(
        setting=describe(results[0].cell),
        policies=list(dict.fromkeys(result.policy for result in results)),
        mixes={_mix(each.cell): each.cell.mean_width() for each in _by_theta(results)},
        loads=loads,
        results={(each.policy, each.cell.load, _mix(each.cell)): each for each in results},
        plots={
            name: [_plot(results, load, field) for load in loads]
            for name, field in (("Worst class", "worst_class_jct"), ("Mean", "mean_jct"))
        },
        frame=(LEFT, RIGHT, TOP, BOTTOM),
    )


def describe(cell: Cell) -> str:
    durations = cell.durations.capitalize()
    shape = "" if cell.durations == "exponential" else f" of shape {cell.shape:g}"
    error = f"estimates with sigma {cell.sigma:g} by {cell.match}"
    cost = f"a restart cost of {cell.restart_cost:g}" if cell.restart_cost else "free preemption"
    last = f"s {cell.first_seed} to" if cell.seeds > 1 else ""
    return (
        f"{durations} durations{shape}, {error if cell.sigma else 'exact estimates'}, {cost}; "
        f"{cell.jobs:,} jobs on seed{last} {cell.seed_range[-1]}."
    )


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _mix(cell: Cell) -> str:
    return "trace" if cell.widths else f"{cell.theta:g}"


def _by_theta(results: Sequence[CaseResult]) -> list[CaseResult]:
    return sorted(results, key=lambda result: result.cell.theta)


def _is_measured(result: CaseResult) -> bool:
    """A run that gave up has figures only for its luckiest jobs."""
    return result.verdict is not Stability.UNMEASURABLE


def _plot(results: Sequence[CaseResult], load: float, field: str) -> Plot:
    powers = [math.log10(getattr(each, field)) for each in filter(_is_measured, results)] or [0]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    thetas = [math.log(each.cell.theta) for each in results]

    def x(cell: Cell) -> float:
        return _scale(math.log(cell.theta), min(thetas), max(thetas), LEFT + 12, RIGHT - 12)

    def point(result: CaseResult) -> Point:
        y = _scale(math.log10(getattr(result, field)), low, high, BOTTOM, TOP)
        return Point(x(result.cell), y, result)

    row = [each for each in _by_theta(results) if each.cell.load == load]
    row.sort(key=attrgetter("policy"))
    stretches = groupby(row, lambda each: each.policy if _is_measured(each) else "")
    return Plot(
        title=f"Load {load:g}",
        xs=sorted({(x(each.cell), _mix(each.cell)) for each in results}),
        ys=[(_scale(n, low, high, BOTTOM, TOP), f"{10**n:,g}") for n in range(low, high + 1)],
        lines=[(policy, list(map(point, each))) for policy, each in stretches if policy],
    )


def _scale(value: float, low: float, high: float, start: float, end: float) -> float:
    return round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)
