"""Reads [budgets], which holds weights alone, and all else about each budget in [queues]."""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.schemas.cluster_file import values
from tenure.schemas.cluster_file.values import Table
from tenure.schemas.config import Budget, Caps, Config, QueueOrder, is_within
from tenure.schemas.errors import BadInput

_CAP_TYPES = values.types_of(Caps)
_QUEUE_TYPES = {"purpose": str, "closed": bool, "order": QueueOrder, **_CAP_TYPES}


def read_budgets(document: Table) -> tuple[Budget, ...]:
    weights = read_weights(values.table_at(document, "budgets"))
    budgets = [Budget(name, weight) for name, weight in weights] or Config().budgets
    queues, names = values.table_at(document, "queues"), [budget.name for budget in budgets]
    for name in queues:
        if name not in names:
            raise BadInput(
                f"[queues] names {name!r}, which is not in [budgets]. "
                f'{values.did_you_mean(name, names)}Write a heading like [queues."{names[-1]}"].'
            )
    read = [_with_queue(budget, queues) for budget in budgets]
    closed = [budget.name for budget in read if budget.closed]  # each with all that is in it
    return tuple(replace(b, closed=any(is_within(b.name, c) for c in closed)) for b in read)


def read_weights(table: Table) -> Iterator[tuple[str, float]]:
    for name, weight in table.items():
        if isinstance(weight, dict):
            raise BadInput(_why_no_table(name, weight))
        yield name, values.number(weight, f"budget {name!r} has the weight")


def _why_no_table(name: str, table: Table) -> str:
    if table.keys() & {"weight", *_QUEUE_TYPES}:
        return (
            f'budget {name!r} is a table. Give it a weight alone, as in "{name}" = 30, '
            f'and put its purpose, order and caps under [queues."{name}"].'
        )
    return (
        f"budget {name!r} is a table, as an unquoted dot makes it. Give each budget "
        f'one line with its path in quotes, as in "{name}/{next(iter(table), "eval")}" = 30.'
    )


def _with_queue(budget: Budget, queues: Table) -> Budget:
    heading = f'queues."{budget.name}"'
    table = values.table_at(queues, budget.name, heading)
    given = values.settings(table, _QUEUE_TYPES, f"in [{heading}]")
    caps = {key: value for key, value in given.items() if key in _CAP_TYPES}
    others = {key: value for key, value in given.items() if key not in _CAP_TYPES}
    return replace(budget, caps=Caps(**caps) if caps else None, **others)
