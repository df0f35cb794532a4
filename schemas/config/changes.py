"""A manager's change to one budget: how it alters the configuration and people, and how it reads.

The API, the command line and the audit all describe a change in the words that are made here.
"""

from collections.abc import Container, Iterable, Iterator
from enum import StrEnum
from typing import Any

from msgspec.structs import replace

from tenure.schemas.config.cluster import Budget, Caps, Config, QueueOrder, is_within
from tenure.schemas.config.pools import PoolConfig, Weight
from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import format_duration


class FromGroups(Frozen, frozen=True):
    """Which of a person's budgets their groups gave them, and may therefore take away.

    `is_admin` lets what an administrator decided stand while they are signed out.
    """

    budgets: tuple[str, ...] = ()
    manages: tuple[str, ...] = ()
    is_admin: bool = False


class Person(Frozen, frozen=True):
    """Someone who may submit to `budgets`, of which the first is their default.

    Each budget includes its subtree. With no `account`, their jobs run as the Unix account `name`.
    Only someone who has signed in at the site's provider has `from_groups`.
    """

    name: str
    account: str = ""
    budgets: tuple[str, ...] = ()
    manages: tuple[str, ...] = ()
    from_groups: FromGroups | None = None


def is_valid_name(text: str) -> bool:
    """Whether the text may name a person or an account."""
    return 0 < len(text) <= MAX_TEXT_LENGTH and text.isprintable() and text == text.strip()


class Verb(StrEnum):
    CREATE = "create"
    SET = "set"
    MOVE = "move"  # with its subtree, its jobs and its past use
    CLOSE = "close"  # It takes no new job, and is removed once it has none.
    REOPEN = "reopen"
    REMOVE = "remove"
    ADD_PEOPLE = "add_people"
    REMOVE_PEOPLE = "remove_people"


class BudgetChange(Frozen, frozen=True):
    """One change to one budget. A null leaves a setting as it is.

    With a `pool`, the weight is for that pool alone. `to` is the whole new path of a budget that
    moves.
    """

    verb: Verb
    budget: str
    weight: float | None = None
    pool: str | None = None
    purpose: str | None = None
    order: QueueOrder | None = None
    caps: Caps | None = None
    to: str = ""
    members: tuple[str, ...] = ()
    managers: tuple[str, ...] = ()


def budget_name_after(name: str, change: BudgetChange) -> str:
    is_moved = change.verb is Verb.MOVE and is_within(name, change.budget)
    return change.to + name[len(change.budget) :] if is_moved else name


def config_after(config: Config, change: BudgetChange) -> Config:
    """The caller must check the result with `find_config_fault`."""
    budgets, target = config.budgets, change.budget
    if change.verb is Verb.CREATE:
        budgets = (*budgets, Budget(target, 1.0))
    elif change.verb is Verb.REMOVE:
        budgets = tuple(each for each in budgets if not is_within(each.name, target))
    elif change.verb in (Verb.CLOSE, Verb.REOPEN):
        closed = change.verb is Verb.CLOSE
        budgets = tuple(
            replace(each, closed=closed) if is_within(each.name, target) else each
            for each in budgets
        )
    budgets = tuple(
        _budget_after(each, change) if each.name == target else each for each in budgets
    )
    return replace(
        config,
        budgets=tuple(replace(each, name=budget_name_after(each.name, change)) for each in budgets),
        pools=_pools_after(config.pools, change, {each.name for each in budgets}),
    )


def config_with_settings(config: Config, settings: Iterable[BudgetChange]) -> Config:
    """Apply many `set` changes in one pass, skipping those whose budget no longer exists."""
    budgets, pools = {each.name: each for each in config.budgets}, config.pools
    for change in (each for each in settings if each.budget in budgets):
        budgets[change.budget] = _budget_after(budgets[change.budget], change)
        pools = pools if change.pool is None else _pools_after(pools, change, budgets)
    return replace(config, budgets=tuple(budgets.values()), pools=pools)


def person_after(person: Person, change: BudgetChange) -> Person:
    def after(budgets: tuple[str, ...], named: tuple[str, ...]) -> tuple[str, ...]:
        is_named = person.name in named
        if change.verb is Verb.REMOVE or (is_named and change.verb is Verb.REMOVE_PEOPLE):
            return tuple(name for name in budgets if not is_within(name, change.budget))
        added = (change.budget,) if is_named else ()
        return tuple(dict.fromkeys(budget_name_after(name, change) for name in (*budgets, *added)))

    budgets, manages = after(person.budgets, change.members), after(person.manages, change.managers)
    given = person.from_groups
    given = given and replace(
        given, budgets=after(given.budgets, ()), manages=after(given.manages, ())
    )
    return replace(person, budgets=budgets, manages=manages, from_groups=given)


def _budget_after(budget: Budget, change: BudgetChange) -> Budget:
    given = {name: getattr(change, name) for name in ("purpose", "order", "caps")}
    given["weight"] = change.weight if change.pool is None else None
    budget = replace(budget, **{name: value for name, value in given.items() if value is not None})
    is_uncapped = budget.caps and budget.caps == Caps(period=budget.caps.period)
    return replace(budget, caps=None) if is_uncapped else budget


def _pools_after(
    pools: tuple[PoolConfig, ...], change: BudgetChange, names: Container[str]
) -> tuple[PoolConfig, ...]:
    if change.pool is not None and all(pool.name != change.pool for pool in pools):
        pools = (*pools, PoolConfig(change.pool))
    return tuple(_reweighted(pool, change, names) for pool in pools)


def _reweighted(pool: PoolConfig, change: BudgetChange, names: Container[str]) -> PoolConfig:
    weights = {each.budget: each.weight for each in pool.weights if each.budget in names}
    if change.pool == pool.name and change.weight is not None:
        weights[change.budget] = change.weight
    return replace(
        pool, weights=tuple(Weight(budget_name_after(b, change), w) for b, w in weights.items())
    )


def describe_change(change: BudgetChange) -> str:
    name, people = change.budget, _describe_people(change)
    settings = ", ".join(_describe_settings(change))
    match change.verb:
        case Verb.CREATE:
            details = ", ".join(filter(None, (settings, people)))
            return f"create {name} with {details}" if details else f"create {name}"
        case Verb.SET:
            return f"give {name} {settings}"
        case Verb.MOVE:
            return f"move {name} to {change.to}"
        case Verb.ADD_PEOPLE:
            return f"add {people} to {name}"
        case Verb.REMOVE_PEOPLE:
            return f"remove {people} from {name}"
        case _:
            return f"{change.verb} {name}"


def describe_caps(caps: Caps | None) -> str:
    caps = caps or Caps()
    units = {
        "GPUs": caps.max_gpus,
        "queued jobs": caps.max_queued,
        f"GPU-hours in {format_duration(caps.period)}": caps.max_gpu_hours,
    }
    phrases = [f"{cap:,} {unit}" for unit, cap in units.items() if cap is not None]
    return f"at most {' and '.join(phrases)}" if phrases else "no caps"


def describe_budget(budget: Budget) -> str:
    purpose = budget.purpose or None
    change = BudgetChange(Verb.SET, "", budget.weight, None, purpose, budget.order, budget.caps)
    groups = {"member": budget.member_groups, "manager": budget.manager_groups}
    listed = [f"{kind} groups {' '.join(names)}" for kind, names in groups.items() if names]
    return ", ".join((*_describe_settings(change), *listed, *(["closed"] if budget.closed else [])))


def describe_weight_in(pool: str, weight: float | None) -> str:
    return f"{'no weight of its own' if weight is None else f'weight {weight:g}'} in pool {pool}"


def describe_replaced(config: Config, change: BudgetChange) -> str:
    """The values in `config` that this change overwrites or removes."""
    budget = next((each for each in config.budgets if each.name == change.budget), None)
    if budget is None or change.verb not in (Verb.SET, Verb.REMOVE):
        return ""
    if change.verb is Verb.REMOVE:
        return describe_budget(budget)
    budgets = config.budgets_in(change.pool) if change.pool else config.budgets
    old: dict[str, Any] = {
        "weight": next(each.weight for each in budgets if each.name == budget.name),
        "purpose": budget.purpose,
        "order": config.orders()[budget.name],
        "caps": budget.caps or Caps(),
    }
    replaced = {name: value for name, value in old.items() if getattr(change, name) is not None}
    return ", ".join(_describe_settings(replace(change, **replaced)))


def _describe_settings(change: BudgetChange) -> Iterator[str]:
    if change.weight is not None:
        yield f"weight {change.weight:g}" + (f" in pool {change.pool}" if change.pool else "")
    if change.purpose is not None:
        yield f'purpose "{change.purpose}"' if change.purpose else "no purpose"
    if change.order is not None:
        yield f"order by {change.order}"
    if change.caps is not None:
        yield describe_caps(change.caps)


def _describe_people(change: BudgetChange) -> str:
    groups = {"member": change.members, "manager": change.managers}
    return " and ".join(
        f"{kind}{'s' if names[1:] else ''} {', '.join(names)}"
        for kind, names in groups.items()
        if names
    )
