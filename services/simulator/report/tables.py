"""Summaries as rows of text, for both the terminal and the page."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tenure.schemas.http.reports import Spread
from tenure.schemas.wording import plural
from tenure.services.simulator.history import AS_IT_HAPPENED
from tenure.services.simulator.report import figures as f
from tenure.services.simulator.scoring.costs import FaultScore
from tenure.services.simulator.scoring.summary import Summary
from tenure.services.simulator.scoring.use import PoolScore

WAIT_COLUMNS = ("Jobs", "Wait p50", "p90", "p99", "Longest")
Headline = tuple[str, str, str]  # a name, its figure, and the figure that belongs beside it


class Table(NamedTuple):
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


class Score(NamedTuple):
    """The value of one `Measure` for one summary."""

    text: str
    beside: str  # the figure to show beside it, most often that of the worst class
    worst_class: str = ""
    rank_by: float | None = None  # Higher is better.


class Measure(NamedTuple):
    """A figure that policies are compared by, and the name of the figure beside it."""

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
    whole, (least, worst_class) = getattr(s, field), min(parts)
    return Score(f.percent(whole, 1), f.percent(least, 1), worst_class if least < 1 else "", whole)


def _occupancy(s: Summary) -> Score:
    goodput = "" if s.policy == AS_IT_HAPPENED else f.percent(s.goodput, 1)
    return Score(f.percent(s.occupancy, 1), goodput, rank_by=s.occupancy)


def _wait(s: Summary, rank: str) -> Score:
    def length(spread: Spread) -> float:
        return math.inf if (seconds := getattr(spread, rank)) is None else float(seconds)

    if not s.wait.jobs:
        return NO_SCORE
    classes = [(f"{name} GPUs", spread) for name, spread in s.wait_by_width.items()]
    classes += [("debug", s.wait_debug), *((budget.name, budget.wait) for budget in s.budgets)]
    with_jobs = (each for each in classes if each[1].jobs)
    worst_class, worst = max(with_jobs, key=lambda each: length(each[1]))
    worst_class = worst_class if length(worst) else ""
    return Score(f.wait(s.wait, rank), f.wait(worst, rank), worst_class, -length(s.wait))


def _stretch(s: Summary) -> Score:
    if s.stretch is None:
        return NO_SCORE
    worst, worst_class = max((figure or 0, name) for name, figure in s.stretch_by_width.items())
    worst_class = f"{worst_class} GPUs" if worst > 1 else ""
    return Score(f.number(s.stretch), f.number(worst), worst_class, -s.stretch)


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


def headlines(s: Summary) -> Iterator[Headline]:
    for measure in MEASURES:
        score = measure.of(s)
        beside = f"{measure.beside} {score.beside or f.NO_FIGURE}"
        beside += f", {score.worst_class}" if score.worst_class else ""
        yield measure.name, score.text, beside
    at_risk, lost = f.hours(s.gpu_hours.at_risk), f.hours(s.gpu_hours.lost)
    yield "GPU-hours at risk", at_risk, f"{lost} lost for lack of a checkpoint"
    if s.suspensions:
        yield "Suspended", f"{s.suspensions:,}", f"of {plural(s.preemptions, 'preempted run')}"
    if s.promises:
        yield "Promises", f"{s.promises:,}", f"{s.promises_broken:,} broken"
        yield "Gangs promised", f.percent(s.waiting_gangs_promised, 1), "of those that waited"
    if s.tiers:
        host_hours = f.hours(sum(bill.host_hours for bill in s.tiers))
        yield "Cost", f.number(sum(bill.cost for bill in s.tiers)), f"for {host_hours} host-hours"
    if s.faults:
        yield from _fault_headlines(s.faults)


def _fault_headlines(faults: FaultScore) -> Iterator[Headline]:
    out = f"{f.percent(faults.out_of_service)} of GPU time in repair"
    yield "Faults", f"{faults.degraded + faults.dead:,}", out
    yield "Runs lost", f"{faults.runs_lost:,}", f"on {plural(faults.dead, 'dead host')}"
    if faults.degraded:
        _, median, *_, longest = _waits(faults.time_to_empty)
        yield "Time to empty", median, f"for the median degraded host; longest {longest}"


def side_by_side(summaries: Sequence[Summary]) -> Table:
    """A row for each policy, with each worst class in brackets."""
    header = ("Policy", "Verdict", *(measure.name for measure in MEASURES))
    rows = [(s.label, s.verdict, *(_with_worst(m.of(s)) for m in MEASURES)) for s in summaries]
    return Table(header, rows)


def by_width(s: Summary) -> Table:
    stretches = {f"{name} GPUs": figure for name, figure in s.stretch_by_width.items()}
    stretches["all budgeted"] = s.stretch
    rows = [
        (name, *_waits(spread), f.number(stretches[name]) if name in stretches else "")
        for name, spread in wait_classes(s).items()
    ]
    return Table(("Class", *WAIT_COLUMNS, "Stretch"), rows)


def by_pool(s: Summary) -> Table:
    header = ("Pool", "GPUs", "GPU-hours", "Occupancy", "Goodput", "Delivery", "Worst", "Daily")
    rows = [
        (
            *(pool.name, f"{pool.gpus:,}", f.hours(pool.gpu_hours)),
            *map(f.percent, (pool.occupancy, pool.goodput, pool.delivery)),
            *map(f.percent, (pool.delivery_worst_budget, pool.daily_delivery)),
        )
        for pool in s.pools
    ]
    return Table(header, rows)


def by_tier(s: Summary) -> Table:
    counts = ("Hosts", "At once", "Never joined", "Reclaimed", "Runs cut", "Lost")
    rows = [
        (
            f"{bill.pool}-{bill.tier}",
            *_counts(bill.hosts, bill.most_hosts, bill.never_joined, bill.reclaimed),
            *_counts(bill.runs_reclaimed, bill.runs_lost),
            *(f.hours(bill.host_hours), f.number(bill.cost)),
        )
        for bill in s.tiers
    ]
    return Table(("Tier", *counts, "Host-hours", "Cost"), rows)


def by_budget(s: Summary | PoolScore) -> Table:
    header = ("Budget", "Share", "GPU-hours owed", "Held", "Delivery", "Daily", *WAIT_COLUMNS)
    rows = [
        (
            budget.name,
            f.percent(budget.share),
            f.hours(budget.owed_gpu_hours),
            f.hours(budget.held_gpu_hours),
            f.percent(budget.delivery),
            f.percent(budget.daily_delivery),
            *_waits(budget.wait),
        )
        for budget in s.budgets
    ]
    return Table(header, rows)


def by_flow(s: Summary) -> Table:
    header = ("Class", "Jobs", "Served", "Queued", "Overdue", "Abandoned", "Flow balance")
    rows = [
        (
            flow.label,
            *_counts(flow.jobs, flow.served, flow.queued, flow.overdue, flow.abandoned),
            f.number(flow.balance),
        )
        for flow in s.starvation.classes
    ]
    return Table(header, rows)


def _with_worst(score: Score) -> str:
    return f"{score.text} ({score.beside})" if score.beside else score.text


def _counts(*counts: int) -> list[str]:
    return [f"{count:,}" for count in counts]


def _waits(spread: Spread) -> tuple[str, ...]:
    return f"{spread.jobs:,}", *(f.wait(spread, rank) for rank in ("p50", "p90", "p99", "max"))
