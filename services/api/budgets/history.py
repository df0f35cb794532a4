"""Who changed which budget or price, when and why, read from the configuration's decisions."""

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
    describe_replaced,
    describe_weight_in,
)
from tenure.schemas.config.cluster import ROOT, Config, is_within
from tenure.schemas.config.pools import PoolConfig
from tenure.schemas.decision_json import from_json
from tenure.schemas.http.budgets import PastChange
from tenure.schemas.units import format_price, seconds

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
        past += _describe(state, decision, seconds(published.time))
        if isinstance(decision, d.ChangeBudget) and decision.change.verb is Verb.MOVE:
            past = [
                replace(each, budget=budget_name_after(each.budget, decision.change))
                for each in past
            ]
        state.apply(decision, published.time)
    return past


def _describe(state: ConfigState, decision: d.AboutConfig, time: float) -> Iterator[PastChange]:
    """Each change in a decision. `state` is from before it."""

    def line(prefix: str, change: BudgetChange, by: str, reason: str, was: str = "") -> PastChange:
        return PastChange(time, change.budget, prefix + describe_change(change), by, reason, was)

    match decision:
        case d.Configure(config, why):
            by, reason = (why.by, why.note) if isinstance(why, c.Requested) else ("", str(why))
            for differences in (_budget_differences, _pool_differences):
                for budget, text, was in differences(state.lasting, config):
                    yield PastChange(time, budget, f"apply a file {text}", by, reason, was)
        case d.ChangeBudget(change, by):
            yield line("", change, by, decision.reason, describe_replaced(state.lasting, change))
        case d.PlanChange(number):
            yield line(f"plan change {number}: ", decision.change, decision.by, decision.reason)
        case d.BeginChange(number):
            plan = state.plans[number]
            was = describe_replaced(state.in_force(), plan.change)
            yield line(f"begin change {number}: ", plan.change, plan.by, plan.reason, was)
        case d.EndChange(number) if _is_completed_move(state.plans[number].change):
            pass  # The move itself was listed just before.
        case d.EndChange(number, c.Requested(by=by, note=note)):
            yield line(f"call off change {number}: ", state.plans[number].change, by, note)
        case d.EndChange(number):
            yield line(f"end change {number}: ", state.plans[number].change, "", decision.reason)


def _is_completed_move(change: BudgetChange) -> bool:
    return change.budget == change.to


def _budget_differences(before: Config, after: Config) -> Iterator[tuple[str, str, str]]:
    """Yield the budget, what the file does to it, and what it had before."""
    old, new = ({each.name: each for each in config.budgets} for config in (before, after))
    for name in new | old:
        if old.get(name) != new.get(name):
            gives = f"that gives {name} {describe_budget(new[name])}" if name in new else ""
            was = describe_budget(old[name]) if name in old else ""
            yield name, gives or f"without {name}", was


def _pool_differences(before: Config, after: Config) -> Iterator[tuple[str, str, str]]:
    """The same for each pool's prices, and for its own weights of the budgets that stay."""
    budgets = {each.name for each in after.budgets}
    for pool in dict.fromkeys(each.name for each in (*after.pools, *before.pools)):
        sides = before.pool(pool), after.pool(pool)
        old_prices, new_prices = map(_describe_prices, sides)
        if old_prices != new_prices:
            yield ROOT, f"that gives pool {pool} {new_prices}", old_prices
        old, new = ({each.budget: each.weight for each in side.weights} for side in sides)
        for name in new | old:
            if name in budgets and old.get(name) != new.get(name):
                was, now = (describe_weight_in(pool, side.get(name)) for side in (old, new))
                yield name, f"that gives {name} {now}", was


def _describe_prices(pool: PoolConfig) -> str:
    prices = {"GPU": pool.gpu_hour_price, "CPU": pool.cpu_hour_price}
    given = [f"{format_price(price)} a {unit}-hour" for unit, price in prices.items() if price]
    return f"a price of {' and '.join(given)}" if given else "no prices"
