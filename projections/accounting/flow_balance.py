"""Flow balance: whether each class of job leaves the queue as fast as it joins it.

A mean wait hides a class that never runs, because that class is small and its jobs never end.
Counting each class's jobs by outcome shows it. Simulations and live clusters use the same rule.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import HOUR, Millis, format_seconds, seconds
from tenure.schemas.wording import plural

FEWEST_JOBS = 8  # The balance of a smaller class says too little.
WIDEST_GAP = 0.30  # between the balances of the best class and the worst
STARVING_BELOW = 0.5
SECOND_HORIZON = 4  # A longer simulation, to test for growth, runs this many times as long.
STEADY_GROWTH, RUNAWAY_GROWTH = 1.3, 2.0  # of the mean completion time, over the second horizon
OVERDUE_FRACTION = 0.1  # A job is overdue once it has waited this fraction of the period.
ABANDONED_AFTER = HOUR  # Someone who cancels sooner may have just changed their mind.
SHARE_RECEIVED = 0.8  # A budget that held this much of its due is not starved, however it queues.


class Stability(StrEnum):
    STABLE = "stable"
    STARVED = "starved"  # One class falls behind while another is served.
    OVERLOADED = "overloaded"  # Work arrives faster than it is done.
    UNMEASURABLE = "unmeasurable"
    UNDECIDED = "undecided"


class FlowOutcome(StrEnum):
    SERVED = "served"  # It ended, or runs, or has run for at least as long as it has waited.
    QUEUED = "queued"
    OVERDUE = "overdue"
    ABANDONED = "abandoned"  # It was cancelled before it started, after a long wait.
    WITHDRAWN = "withdrawn"  # It was cancelled too soon for the scheduler to be the cause.


BEHIND = (FlowOutcome.OVERDUE, FlowOutcome.ABANDONED)


class JobProgress(NamedTuple):
    """A job at the end of the period. It has no true duration, which a live cluster lacks."""

    gpus: float
    budget: str
    waited: Millis = 0
    ran: Millis = 0
    waiting: bool = False
    withdrawn: bool = False


class Flow(Frozen, frozen=True):
    """One class's jobs by outcome. `balance` is the fraction neither overdue nor abandoned."""

    by: str  # "width" or "budget"
    name: str
    jobs: int  # not counting the withdrawn
    served: int
    queued: int
    overdue: int
    abandoned: int
    withdrawn: int
    balance: float | None
    longest_wait: float  # in seconds, of the overdue and abandoned

    @property
    def label(self) -> str:
        return f"budget {self.name}" if self.by == "budget" else f"width {self.name}"

    @property
    def kept_up(self) -> float:
        """Its balance, or 0 if all its jobs were withdrawn."""
        return self.balance or 0.0

    @property
    def shortfall(self) -> str:
        return (
            f"{self.overdue + self.abandoned:,} of {plural(self.jobs, 'job')} of {self.label} were "
            f"left waiting, for up to {format_seconds(self.longest_wait)}"
        )


class StarvedClass(NamedTuple):
    """A class that falls behind, and the class that keeps up best, for comparison."""

    worst: Flow
    best: Flow

    def __str__(self) -> str:
        return (
            f"{self.worst.shortfall}, while {self.best.label} kept up "
            f"(flow balance {self.worst.balance:.2f} against {self.best.balance:.2f})"
        )


def is_starved(balances: Collection[float]) -> bool:
    return bool(balances) and max(balances) - min(balances) > WIDEST_GAP


def stability_from_growth(growth: float) -> Stability:
    """A stable queue's completion times do not grow with the horizon. An overloaded one's do."""
    if growth >= RUNAWAY_GROWTH:
        return Stability.OVERLOADED
    return Stability.STABLE if growth <= STEADY_GROWTH else Stability.UNDECIDED


def count_flows(progress: Counter[JobProgress], period: Millis) -> list[Flow]:
    """The classes by width, narrowest first, and then by budget."""
    widths, budgets = (defaultdict[str, Counter[JobProgress]](Counter) for _ in range(2))
    for job in sorted(progress):
        widths[_width_band(job.gpus)][job] = budgets[job.budget][job] = progress[job]
    return [
        *(_flow("width", name, each, period) for name, each in widths.items()),
        *(_flow("budget", name, budgets[name], period) for name in sorted(budgets)),
    ]


def find_starved(flows: Sequence[Flow], satisfied: Collection[str] = ()) -> list[StarvedClass]:
    """The starved classes, worst first. A `satisfied` budget got its share, and is never one."""
    starved = []
    for by in ("width", "budget"):
        peers = [flow for flow in flows if flow.by == by and flow.jobs >= FEWEST_JOBS]
        for flow in peers:
            best = max(peers, key=lambda peer: peer.kept_up)
            excused = by == "budget" and flow.name in satisfied
            if is_starved((flow.kept_up, best.kept_up)) and not excused:
                starved.append(StarvedClass(flow, best))
    return sorted(starved, key=lambda each: each.worst.kept_up)


def outcome_of(job: JobProgress, period: Millis) -> FlowOutcome:
    overdue = OVERDUE_FRACTION * period
    if job.withdrawn:
        waited_long = job.waited >= min(ABANDONED_AFTER, overdue)
        return FlowOutcome.ABANDONED if waited_long else FlowOutcome.WITHDRAWN
    if not job.waiting or job.ran >= job.waited:
        return FlowOutcome.SERVED
    return FlowOutcome.OVERDUE if job.waited > overdue else FlowOutcome.QUEUED


def _flow(by: str, name: str, progress: Counter[JobProgress], period: Millis) -> Flow:
    outcomes, longest = Counter[FlowOutcome](), 0
    for job, count in progress.items():
        outcomes[outcome := outcome_of(job, period)] += count
        if outcome in BEHIND:
            longest = max(longest, job.waited)
    jobs = outcomes.total() - outcomes[FlowOutcome.WITHDRAWN]
    behind = sum(outcomes[each] for each in BEHIND)
    return Flow(
        by,
        name,
        jobs,
        **{each.value: outcomes[each] for each in FlowOutcome},
        balance=round(1 - behind / jobs, 4) if jobs else None,
        longest_wait=seconds(longest),
    )


def _width_band(size: float) -> str:
    """Up to each power of two: 1, 2, 3-4, 5-8 and so on."""
    gpus = math.ceil(size)
    most = 1 << (gpus - 1).bit_length()
    return str(gpus) if gpus <= 2 else f"{most // 2 + 1}-{most}"
