"""Who changed which budget, when and why, read from the decisions about the configuration."""

from collections.abc import Iterable, Iterator
from typing import get_args

from msgspec.structs import replace

from tenure.projections.sql.history import History
from tenure.projections.state.config import ConfigState
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.config.changes import (
    BudgetChange,
    Verb,
    budget_name_after,
    describe_budget,
    describe_change,
)
from tenure.schemas.config.cluster import Config, is_within
from tenure.schemas.decision_json import from_json
from tenure.schemas.http.budgets import PastChange
from tenure.schemas.units import seconds

_TYPES = [k.__struct_config__.tag for k in get_args(d.AboutConfig) if k is not d.SetPeople]


async def changes_within(history: History, subtree: str) -> list[PastChange]:
    """Newest first."""
    past = _past_changes(map(from_json, await history.decisions_of(_TYPES)))
    return [each for each in reversed(past) if is_within(each.budget, subtree)]


def _past_changes(decisions: Iterable[d.Published]) -> list[PastChange]:
    """Oldest first. When a budget moves, its earlier changes take its new name."""
    state, past = ConfigState(lasting=Config(budgets=())), list[PastChange]()
    for published in decisions:
        decision = published.decision
        assert isinstance(decision, d.AboutConfig)
        past += (PastChange(seconds(published.time), *each) for each in _describe(state, decision))
        if isinstance(decision, d.ChangeBudget) and decision.change.verb is Verb.MOVE:
            past = [
                replace(each, budget=budget_name_after(each.budget, decision.change))
                for each in past
            ]
        state.apply(decision, published.time)
    return past


def _describe(state: ConfigState, decision: d.AboutConfig) -> Iterator[tuple[str, str, str, str]]:
    """Yield the budget, the description, the author and the reason of each change in a decision."""

    def line(prefix: str, change: BudgetChange, by: str, reason: str) -> tuple[str, str, str, str]:
        return change.budget, prefix + describe_change(change), by, reason

    match decision:
        case d.Configure(config, why):
            by, reason = (why.by, why.note) if isinstance(why, c.Requested) else ("", str(why))
            yield from ((*each, by, reason) for each in _differences(state.lasting, config))
        case d.ChangeBudget(change, by):
            yield line("", change, by, decision.reason)
        case d.PlanChange(number):
            yield line(f"plan change {number}: ", decision.change, decision.by, decision.reason)
        case d.BeginChange(number):
            plan = state.plans[number]
            yield line(f"begin change {number}: ", plan.change, plan.by, plan.reason)
        case d.EndChange(number) if _is_completed_move(state.plans[number].change):
            pass  # The move itself was listed just before.
        case d.EndChange(number, c.Requested(by=by, note=note)):
            yield line(f"call off change {number}: ", state.plans[number].change, by, note)
        case d.EndChange(number):
            yield line(f"end change {number}: ", state.plans[number].change, "", decision.reason)


def _is_completed_move(change: BudgetChange) -> bool:
    return change.budget == change.to


def _differences(before: Config, after: Config) -> Iterator[tuple[str, str]]:
    old, new = ({each.name: each for each in config.budgets} for config in (before, after))
    for name, budget in new.items():
        if old.get(name) != budget:
            yield name, f"apply a file that gives {name} {describe_budget(budget)}"
    yield from ((name, f"apply a file without {name}") for name in old if name not in new)
