"""The study's method: run every seed of a cell, run a longer horizon if in doubt, and judge."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from tenure.projections.accounting.flow_balance import (
    SECOND_HORIZON,
    STARVING_BELOW,
    Stability,
    is_starved,
    stability_from_growth,
)
from tenure.schemas.frozen import Frozen
from tenure.services.simulator.stability.cell import Cell
from tenure.services.simulator.stability.cell_runs import CellFigures, CellRun

CLEARLY_STABLE_BALANCE = 0.995  # Below it, a second horizon decides.
LONGER_SEEDS = 2

RunAll = Callable[[Sequence[CellRun]], list[CellFigures]]


class Case(NamedTuple):
    policy: str
    cell: Cell

    def runs(self) -> list[CellRun]:
        return [CellRun(*self, seed) for seed in self.cell.seed_range]

    def longer_runs(self) -> list[CellRun]:
        return [run._replace(horizon=SECOND_HORIZON) for run in self.runs()[:LONGER_SEEDS]]


class CaseResult(Frozen, frozen=True):
    """Means over the seeds. Times are in mean durations, and null if no job completed."""

    policy: str
    cell: Cell
    verdict: Stability
    mean_jct: float | None
    worst_class_jct: float | None
    jct_by_width: dict[int, float]
    balance_by_width: dict[int, float]
    starving: list[int]  # widths
    growth: float | None  # of the mean JCT over the second horizon, if that was needed


def survey(cases: Sequence[Case], run_all: RunAll) -> list[CaseResult]:
    first = _run({case: case.runs() for case in cases}, run_all)
    undecided = [case for case, seeds in first.items() if _by_balance(seeds) is None]
    second = _run({case: case.longer_runs() for case in undecided}, run_all)
    return [conclude(case, first[case], second.get(case, [])) for case in cases]


def conclude(case: Case, seeds: Sequence[CellFigures], longer: Sequence[CellFigures]) -> CaseResult:
    before, after = (_mean(seed.jct for seed in each[: len(longer)]) for each in (seeds, longer))
    growth = round(after / before, 4) if before and after else None
    balances = _mean_by_width([seed.balance_by_width for seed in seeds])
    return CaseResult(
        policy=case.policy,
        cell=case.cell,
        verdict=_by_balance(seeds)
        or (stability_from_growth(growth) if growth else Stability.UNDECIDED),
        mean_jct=_mean(seed.jct for seed in seeds),
        worst_class_jct=_mean(max(seed.jct_by_width.values(), default=None) for seed in seeds),
        jct_by_width=_mean_by_width([seed.jct_by_width for seed in seeds]),
        balance_by_width=balances,
        starving=[width for width, balance in balances.items() if balance < STARVING_BELOW],
        growth=growth,
    )


def _by_balance(seeds: Sequence[CellFigures]) -> Stability | None:
    balances = [seed.balance_by_width.values() for seed in seeds]
    if not all(seed.complete and seed.balance_by_width for seed in seeds):
        return Stability.UNMEASURABLE
    if any(map(is_starved, balances)):
        return Stability.STARVED
    return Stability.STABLE if min(map(min, balances)) >= CLEARLY_STABLE_BALANCE else None


def _run(plan: dict[Case, list[CellRun]], run_all: RunAll) -> dict[Case, list[CellFigures]]:
    """All cases run together, so that every core has work."""
    runs = [run for each in plan.values() for run in each]
    figures = iter(run_all(runs) if runs else ())
    return {case: list(islice(figures, len(each))) for case, each in plan.items()}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 4) if known else None


def _mean_by_width(seeds: Sequence[dict[int, float]]) -> dict[int, float]:
    widths = sorted(set[int]().union(*seeds))
    return {width: _mean(seed.get(width) for seed in seeds) or 0.0 for width in widths}
