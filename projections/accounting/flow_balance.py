"""Flow balance: whether each class of job leaves the queue as fast as it joins it.

A mean hides a class that never runs, since that class is small and its jobs never end. Counting
each class's jobs in and out shows it. Simulations and a live cluster share this rule.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import HOUR, Millis, format_seconds, seconds
from tenure.schemas.wording import plural

FEWEST_JOBS = 8  # A smaller class has no balance to speak of.
WIDEST_GAP = 0.30  # between the balances of the best class and the worst
STARVING_BELOW = 0.5
SECOND_HORIZON = 4  # times as long as the first
STEADY_GROWTH, RUNAWAY_GROWTH = 1.3, 2.0  # of the mean completion time, over the second horizon
OVERDUE_FRACTION = 0.1  # of the period
ABANDONED_AFTER = HOUR  # Who gives up sooner may have just changed their mind.
SHARE_RECEIVED = 0.8  # A budget that held this part of its due is not starved: it asks for more.


class Stability(StrEnum):
    STABLE = "stable"
    STARVED = "starved"  # One class falls behind while another is served.
    OVERLOADED = "overloaded"  # More work comes than is done.
    UNMEASURABLE = "unmeasurable"
    UNDECIDED = "undecided"


class FlowOutcome(StrEnum):
    SERVED = "served"  # It ended, or runs, or has run for at least as long as it has waited.
    QUEUED = "queued"
    OVERDUE = "overdue"
    ABANDONED = "abandoned"  # It was withdrawn unstarted, after an earnest wait.
    WITHDRAWN = "withdrawn"  # The same, too soon to blame the scheduler.


BEHIND = (FlowOutcome.OVERDUE, FlowOutcome.ABANDONED)


class JobProgress(NamedTuple):
    """A job as of the end of the period. No duration is needed, so a live cluster can tell it."""

    gpus: float
    budget: str
    waited: Millis = 0
    ran: Millis = 0
    waiting: bool = False
    withdrawn: bool = False


class Flow(Frozen, frozen=True):
    """One class's jobs by their fate. `balance` is the part that is not overdue or abandoned."""

    by: str  # "width" or "budget"
    name: str
    jobs: int  # but for the withdrawn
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
    """A class that falls behind, and the one that shows that it need not."""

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
    """A stable queue forgets how long it has run. An overloaded one grows with the horizon."""
    if growth >= RUNAWAY_GROWTH:
        return Stability.OVERLOADED
    return Stability.STABLE if growth <= STEADY_GROWTH else Stability.UNDECIDED


def count_flows(stays: Counter[JobProgress], period: Millis) -> list[Flow]:
    """The classes by width, narrowest first, and then by budget."""
    widths, budgets = (defaultdict[str, Counter[JobProgress]](Counter) for _ in range(2))
    for stay in sorted(stays):
        widths[_width_band(stay.gpus)][stay] = budgets[stay.budget][stay] = stays[stay]
    return [
        *(_flow("width", name, each, period) for name, each in widths.items()),
        *(_flow("budget", name, budgets[name], period) for name in sorted(budgets)),
    ]


def find_starved(flows: Sequence[Flow], sated: Collection[str] = ()) -> list[StarvedClass]:
    """The starved classes, worst first. `sated` budgets received their share, so are not."""
    gaps = []
    for by in ("width", "budget"):
        peers = [flow for flow in flows if flow.by == by and flow.jobs >= FEWEST_JOBS]
        for flow in peers:
            best = max(peers, key=lambda peer: peer.kept_up)
            excused = by == "budget" and flow.name in sated
            if is_starved((flow.kept_up, best.kept_up)) and not excused:
                gaps.append(StarvedClass(flow, best))
    return sorted(gaps, key=lambda gap: gap.worst.kept_up)


def outcome_of(stay: JobProgress, period: Millis) -> FlowOutcome:
    overdue = OVERDUE_FRACTION * period
    if stay.withdrawn:
        return (
            FlowOutcome.ABANDONED
            if stay.waited >= min(ABANDONED_AFTER, overdue)
            else FlowOutcome.WITHDRAWN
        )
    if not stay.waiting or stay.ran >= stay.waited:
        return FlowOutcome.SERVED
    return FlowOutcome.OVERDUE if stay.waited > overdue else FlowOutcome.QUEUED


def _flow(by: str, name: str, stays: Counter[JobProgress], period: Millis) -> Flow:
    fates, longest = Counter[FlowOutcome](), 0
    for stay, count in stays.items():
        fates[its_fate := outcome_of(stay, period)] += count
        if its_fate in BEHIND:
            longest = max(longest, stay.waited)
    jobs, behind = fates.total() - fates[FlowOutcome.WITHDRAWN], sum(fates[each] for each in BEHIND)
    return Flow(
        by,
        name,
        jobs,
        **{each.value: fates[each] for each in FlowOutcome},
        balance=round(1 - behind / jobs, 4) if jobs else None,
        longest_wait=seconds(longest),
    )


def _width_band(size: float) -> str:
    """Up to each power of two: 1, 2, 3-4, 5-8 and so on."""
    gpus = math.ceil(size)
    most = 1 << (gpus - 1).bit_length()
    return str(gpus) if gpus <= 2 else f"{most // 2 + 1}-{most}"
