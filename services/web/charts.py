"""Turns a report's time series into the charts that time-chart.js draws."""

from collections.abc import Sequence

import msgspec

from tenure.schemas.config.cluster import parent_of
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.reports import BudgetSeries, Series
from tenure.services.web.budgets import Teams

DASHES = ("solid", "dash", "dot", "dashdot", "longdash")  # Lines differ by more than colour.
MAX_LINES = 12


class ChartLine(Frozen, frozen=True):
    name: str
    values: Sequence[float | None]
    colour: str  # The name of a CSS variable.
    dash: str = "solid"
    filled: bool = False


class Chart(Frozen, frozen=True):
    times: Sequence[float]
    lines: Sequence[ChartLine]
    is_percent: bool = False
    decimals: int = 1

    @property
    def json(self) -> str:
        return msgspec.json.encode(self).decode()


def supply(series: Series) -> Chart:
    lines = (
        ChartLine("Occupancy", series.occupancy, "c0", filled=True),
        ChartLine("Availability", series.availability, "c2", "dash"),
        ChartLine("Unallocated", series.unallocated, "c1", "dot"),
    )
    return Chart(series.times, lines, is_percent=True)


def held_by_team(series: Series, teams: Teams) -> Chart:
    top_level = (each for each in series.budgets if not parent_of(each.name))
    largest = sorted(top_level, key=lambda each: -sum(each.held))[:MAX_LINES]
    lines = [
        ChartLine(each.name, each.held, teams.of(each.name).colour, DASHES[number % len(DASHES)])
        for number, each in enumerate(largest)
    ]
    return Chart(series.times, lines)


def share_against_use(series: Series, own: BudgetSeries, teams: Teams) -> Chart:
    lines = (
        ChartLine("Held", own.held, teams.of(own.name).colour, filled=True),
        ChartLine("Share", own.share, "ink", "dash"),
        ChartLine("Owed", own.owed, "soft", "dot"),
    )
    return Chart(series.times, lines)


def standing(series: Series, own: BudgetSeries, teams: Teams) -> Chart:
    lines = (
        ChartLine("Standing", own.standing, teams.of(own.name).colour),
        ChartLine("Use over due", own.use, "soft", "dot"),
        ChartLine("At its share", [1] * len(series.times), "ink", "dash"),
    )
    return Chart(series.times, lines, decimals=2)
