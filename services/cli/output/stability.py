"""The tables of `tenure stability`."""

from collections.abc import Sequence

from tenure.projections.accounting.flow_balance import SECOND_HORIZON, Stability
from tenure.services.cli.output.tables import print_fields, print_table
from tenure.services.simulator.stability.map_page import describe, figure
from tenure.services.simulator.stability.predictions import CheckedClaim
from tenure.services.simulator.stability.study import CaseResult

CASE_HEADINGS = ("POLICY", ">THETA", ">LOAD")


def print_results(results: Sequence[CaseResult]) -> None:
    print(describe(results[0].cell))
    print("A JCT is the time from arrival to completion, in mean durations.", end="\n\n")
    if len(results) == 1:
        _print_one(results[0])
    else:
        print_table((*CASE_HEADINGS, ">MEAN JCT", ">WORST CLASS", "VERDICT"), map(_row, results))


def print_checks(checks: Sequence[CheckedClaim], results: Sequence[CaseResult]) -> None:
    rows = ((*_case(results[check.prediction - 1]), *_claim(check)) for check in checks)
    print_table((*CASE_HEADINGS, "FIGURE", "PREDICTED", "MEASURED", "HOLDS"), rows)


def _print_one(result: CaseResult) -> None:
    print_fields(
        *zip(("policy", "theta", "load"), _case(result), strict=True),
        ("verdict", _verdict(result)),
        ("mean JCT", figure(result.mean_jct)),
        ("worst class", figure(result.worst_class_jct)),
    )
    if jcts := result.jct_by_width:
        balances = {width: f"{each:.3f}" for width, each in result.balance_by_width.items()}
        rows = ((w, figure(jcts.get(w)), balances.get(w)) for w in sorted({*jcts, *balances}))
        print()
        print_table((">WIDTH", ">MEAN JCT", ">FLOW BALANCE"), rows)


def _row(result: CaseResult) -> tuple[object, ...]:
    return *_case(result), figure(result.mean_jct), figure(result.worst_class_jct), _verdict(result)


def _case(result: CaseResult) -> tuple[str, str | None, str]:
    cell = result.cell
    return result.policy, None if cell.widths else f"{cell.theta:g}", f"{cell.load:g}"


def _verdict(result: CaseResult) -> str:
    if result.verdict is Stability.UNMEASURABLE:
        return f"{result.verdict} (the queue grew until a run gave up)"
    if result.growth:
        growth = f"{result.growth:.2f}x over {SECOND_HORIZON}x the jobs"
        return f"{result.verdict} (the mean is {growth})"
    if result.verdict is Stability.STARVED and result.starving:
        return f"{result.verdict} (width {', '.join(map(str, result.starving))})"
    return result.verdict


def _claim(check: CheckedClaim) -> tuple[object, ...]:
    claim = check.predicted
    predicted = claim if isinstance(claim, Stability) else "{:g} to {:g}".format(*claim)
    return check.figure, predicted, check.measured, "yes" if check.holds else "NO"
