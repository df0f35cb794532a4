"""Formats one figure for a table, a sentence or the page. Times are in seconds."""

from tenure.schemas.http.reports import Spread
from tenure.schemas.units import format_seconds

NO_FIGURE = "-"


def wait(spread: Spread, rank: str) -> str:
    if (seconds := getattr(spread, rank)) is not None:
        return format_seconds(seconds)
    return "never" if spread.jobs else NO_FIGURE


def percent(part: float | None, digits: int = 2) -> str:
    return NO_FIGURE if part is None else f"{part:.{digits}%}"


def number(figure: float | None) -> str:
    return NO_FIGURE if figure is None else f"{figure:,.2f}"


def hours(gpu_hours: float) -> str:
    return f"{gpu_hours:,.1f}" if 0 < gpu_hours < 100 else f"{gpu_hours:,.0f}"
