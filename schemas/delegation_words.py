"""A change to a budget in words, as the API, the CLI and the audit all tell it."""

from collections.abc import Iterator

from tenure.schemas.config import Budget, Caps
from tenure.schemas.delegation import BudgetChange, Verb
from tenure.schemas.units import format_duration


def describe_change(change: BudgetChange) -> str:
    name, settings, people = change.budget, ", ".join(_settings(change)), _people(change)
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
    said = [f"{cap:,} {unit}" for unit, cap in units.items() if cap is not None]
    return f"at most {' and '.join(said)}" if said else "no caps"


def describe_budget(budget: Budget) -> str:
    purpose = budget.purpose or None
    change = BudgetChange(Verb.SET, "", budget.weight, None, purpose, budget.order, budget.caps)
    return ", ".join((*_settings(change), *(["closed"] if budget.closed else [])))


def _settings(change: BudgetChange) -> Iterator[str]:
    if change.weight is not None:
        yield f"weight {change.weight:g}" + (f" in pool {change.pool}" if change.pool else "")
    if change.purpose is not None:
        yield f'purpose "{change.purpose}"' if change.purpose else "no purpose"
    if change.order is not None:
        yield f"order by {change.order}"
    if change.caps is not None:
        yield describe_caps(change.caps)


def _people(change: BudgetChange) -> str:
    groups = {"member": change.members, "manager": change.managers}
    return " and ".join(
        f"{kind}{'s' if names[1:] else ''} {', '.join(names)}"
        for kind, names in groups.items()
        if names
    )
