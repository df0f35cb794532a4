"""A summary for people: the same tables and notes in the terminal and in report.html."""

from collections.abc import Iterator
from importlib.resources import files
from typing import NamedTuple

import jinja2

from tenure.schemas.units import SECOND, format_duration, plural
from tenure.services.simulator.summary import FaultScore, Summary
from tenure.services.simulator.waits import Spread

MAX_JOBS_LISTED = 200  # in the page; summary.json has them all
NO_FIGURE = "-"
WAIT_COLUMNS = ("Jobs", "Wait p50", "p90", "p99", "Longest")


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def render_page(summary: Summary, title: str) -> str:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(source).render(
        title=title,
        summary=summary,
        overview=overview(summary),
        notes=list(notes(summary)),
        headlines=headlines(summary),
        by_width=by_width(summary),
        by_budget=by_budget(summary),
        most=MAX_JOBS_LISTED,
    )


def overview(s: Summary) -> list[str]:
    return [
        f"{plural(s.jobs, 'job')} on {plural(s.gpus, 'GPU')}: {s.finished:,} finished, "
        f"{s.withdrawn:,} withdrawn, {len(s.refused):,} refused.",
        f"Scored on {_time(s.scored_until - s.scored_from)}, {s.scored}.",
    ]


def notes(s: Summary) -> Iterator[str]:
    if s.refused:
        job, reason = s.refused[0].job, s.refused[0].reason
        yield f"Refused jobs are listed in summary.json. The first is {job[:40]!r}: {reason}"
    if s.fractions_rounded_up:
        jobs = plural(s.fractions_rounded_up, "job")
        yield f"{jobs} asked for a fraction of a GPU and took a whole one: GPUs are not shared."
    if s.promises_withdrawn:
        promises = plural(s.promises_withdrawn, "promise")
        yield f"promises.csv leaves out {promises} that ended with the job's withdrawal."
    if s.faults and s.faults.promises_ended:
        promises = plural(s.faults.promises_ended, "promise")
        yield f"promises.csv leaves out {promises} that a fault ended."


def headlines(s: Summary) -> list[tuple[str, str, str]]:
    """A name, its figure, and the figure that belongs beside it."""
    worst, worst_daily = _percent(s.delivery_worst_budget), _percent(s.daily_delivery_worst_budget)
    per_job = _number(s.preemptions_per_job)
    return [
        ("Delivery", _percent(s.delivery), f"worst budget {worst}"),
        ("Daily delivery", _percent(s.daily_delivery), f"worst budget {worst_daily}"),
        ("Occupancy", _percent(s.occupancy), f"goodput {_percent(s.goodput)}"),
        ("Preemptions", f"{s.preemptions:,}", f"{per_job} for each scored budgeted job"),
        ("Promises", f"{s.promises:,}", f"{s.promises_broken:,} broken"),
        ("Gangs promised", _percent(s.waiting_gangs_promised), "of those that waited"),
        *(_fault_headlines(s.faults) if s.faults else ()),
    ]


def _fault_headlines(faults: FaultScore) -> Iterator[tuple[str, str, str]]:
    out = f"{_percent(faults.out_of_service)} of GPU time in repair"
    yield "Faults", f"{faults.degraded + faults.dead:,}", out
    yield "Runs lost", f"{faults.runs_lost:,}", f"on {plural(faults.dead, 'dead host')}"
    if faults.degraded:
        _, median, *_, longest = _waits(faults.time_to_empty)
        yield "Time to empty", median, f"for the median degraded host; longest {longest}"


def by_width(s: Summary) -> Table:
    rows = [("all", *_waits(s.wait), ""), ("debug", *_waits(s.wait_debug), "")]
    rows += [
        (f"{name} GPUs", *_waits(spread), _number(s.stretch_by_width[name]))
        for name, spread in s.wait_by_width.items()
    ]
    return Table(("Budgeted jobs", *WAIT_COLUMNS, "Stretch"), rows)


def by_budget(s: Summary) -> Table:
    header = ("Budget", "Share", "GPU-hours owed", "Held", "Delivery", "Daily", *WAIT_COLUMNS)
    rows = [
        (
            budget.name,
            _percent(budget.share),
            f"{budget.owed_gpu_hours:,.1f}",
            f"{budget.held_gpu_hours:,.1f}",
            _percent(budget.delivery),
            _percent(budget.daily_delivery),
            *_waits(budget.wait),
        )
        for budget in s.budgets
    ]
    return Table(header, rows)


def _waits(spread: Spread) -> tuple[str, ...]:
    missing = "never" if spread.jobs else NO_FIGURE
    ranks = (spread.p50, spread.p90, spread.p99, spread.max)
    return f"{spread.jobs:,}", *(missing if wait is None else _time(wait) for wait in ranks)


def _time(seconds: float) -> str:
    return format_duration(round(seconds * SECOND))


def _percent(part: float | None) -> str:
    return NO_FIGURE if part is None else f"{part:.2%}"


def _number(figure: float | None) -> str:
    return NO_FIGURE if figure is None else f"{figure:,.2f}"
