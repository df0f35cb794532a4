"""The table that ends a sealed file of predictions. It records the rule that gives verdicts.

The file's hash covers it, so the rule cannot be changed after the hash is published.
"""

from pathlib import Path

import msgspec

from tenure.projections.accounting import flow_balance
from tenure.schemas.errors import BadInput
from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.services.simulator.scoring.starvation import WARM_UP
from tenure.services.simulator.stability import cell_runs, study

RULE_VERSION = 1  # Raise it with any change to how a cell is measured or judged.

Rule = dict[str, int | float]

# Release 0.1.0 recorded no rule. It judged by this one, so these numbers must never change.
FIRST_RULE: Rule = {
    "version": 1,
    "warm_up": 0.2,
    "fewest_jobs": 8,
    "most_present": 6000,
    "widest_gap": 0.3,
    "stable_balance": 0.995,
    "second_horizon": 4,
    "longer_seeds": 2,
    "most_present_when_longer": 40000,
    "steady_growth": 1.3,
    "runaway_growth": 2.0,
}


class Seal(Frozen, frozen=True):
    rule: Rule


def current_rule() -> Rule:
    return {
        "version": RULE_VERSION,
        "warm_up": WARM_UP,
        "fewest_jobs": flow_balance.FEWEST_JOBS,
        "most_present": cell_runs.MOST_PRESENT,
        "widest_gap": flow_balance.WIDEST_GAP,
        "stable_balance": study.CLEARLY_STABLE_BALANCE,
        "second_horizon": flow_balance.SECOND_HORIZON,
        "longer_seeds": study.LONGER_SEEDS,
        "most_present_when_longer": cell_runs.MOST_PRESENT_WHEN_LONGER,
        "steady_growth": flow_balance.STEADY_GROWTH,
        "runaway_growth": flow_balance.RUNAWAY_GROWTH,
    }


def seal_text(rule: Rule) -> str:
    lines = "".join(f"rule.{name} = {value}\n" for name, value in rule.items())
    return f"\n[seal]\nversion = {Format.SEAL.version}\n{lines}"


def read_rule(table: object, path: Path) -> Rule:
    try:
        return Format.SEAL.read(table, Seal, path).rule
    except msgspec.ValidationError as error:
        raise BadInput(
            f"{path}, [seal]: {str(error).rstrip('.')}. Restore the file, or remove that table "
            "and seal it again."
        ) from None


def require_current(rule: Rule, path: Path) -> None:
    current = current_rule()
    changes = [
        f"{name} is {rule.get(name, 'missing')} there and {current.get(name, 'missing')} here"
        for name in current | rule
        if rule.get(name) != current.get(name)
    ]
    if changes:
        raise BadInput(
            f"{path} was sealed with a verdict rule that this release does not have: "
            f"{'; '.join(changes)}. Check it with the release that sealed it, or remove any [seal] "
            "and seal it again, which gives a new hash."
        )
