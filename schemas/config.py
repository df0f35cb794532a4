"""A cluster's configuration: its budget tree, its policy, and the care of its hosts."""

import math
from collections.abc import Iterator
from itertools import chain

from tenure.schemas.frozen import Frozen
from tenure.schemas.health import Health, Usage, health_faults
from tenure.schemas.limits import MAX_BUDGET_DEPTH, MAX_TEXT_LENGTH
from tenure.schemas.units import (
    DAY,
    HOUR,
    LONGEST_DURATION,
    MINUTE,
    SECOND,
    Millis,
    format_duration,
)

ROOT = ""
DEFAULT_WINDOW = 7 * DAY
DURATION_FIELDS = frozenset(
    {
        *("window", "max_min_runtime", "default_min_runtime", "grace", "host_lost_after"),
        *("interval", "check_timeout", "repair_timeout", "relapse_window", "idle_after"),
    }
)


class Budget(Frozen, frozen=True):
    """A node of the tree, named by its path. Its weight is relative to its siblings'."""

    name: str
    weight: float


class Policy(Frozen, frozen=True):
    """The settings of the scheduling policy. Durations are in milliseconds."""

    window: Millis = DEFAULT_WINDOW
    max_min_runtime: Millis = 8 * HOUR
    default_min_runtime: Millis = HOUR
    grace: Millis = 5 * MINUTE
    host_lost_after: Millis = 5 * MINUTE
    debug_lane: bool = True

    def scaled(self, delay: Millis) -> Millis:
        """One of the policy's own delays, stated for a window of 7 days, under this window."""
        return max(1, delay * self.window // DEFAULT_WINDOW)


class Config(Frozen, frozen=True):
    """Everything that people set and that decisions depend on."""

    budgets: tuple[Budget, ...] = (Budget("default", 1.0),)
    policy: Policy = Policy()
    health: Health = Health()
    usage: Usage = Usage()

    def leaves(self) -> list[str]:
        """The budgets that take jobs, in the order written."""
        parents = {parent_of(budget.name) for budget in self.budgets}
        return [budget.name for budget in self.budgets if budget.name not in parents]


def parent_of(budget: str) -> str:
    return budget.rpartition("/")[0]


def is_within(budget: str, subtree: str) -> bool:
    return subtree in (ROOT, budget) or budget.startswith(subtree + "/")


def find_fault(config: Config) -> str | None:
    """What is wrong with a configuration, and how to mend it."""
    faults = chain(
        _budget_faults(config.budgets),
        _policy_faults(config.policy),
        health_faults(config.health, config.usage),
    )
    return next(faults, None)


def _budget_faults(budgets: tuple[Budget, ...]) -> Iterator[str]:
    if not budgets:
        yield "there is no budget. Add one, such as default = 1."
    known, seen = {budget.name for budget in budgets} | {ROOT}, set()
    for budget in budgets:
        name, parts = budget.name, budget.name.split("/")
        if len(name) > MAX_TEXT_LENGTH or len(parts) > MAX_BUDGET_DEPTH:
            yield (
                f"budget {name[:40]!r}... is too long. "
                f"Use at most {MAX_TEXT_LENGTH} characters and {MAX_BUDGET_DEPTH} levels."
            )
        if not name.isprintable() or any(not part or part != part.strip() for part in parts):
            yield f'budget {name!r} is not a path of names. Write it like "language/eval".'
        if name in seen:
            yield f"budget {name!r} is listed twice. Keep one."
        if parent_of(name) not in known:
            yield f'budget {name!r} has no parent. Add "{parent_of(name)}" with a weight.'
        if not math.isfinite(budget.weight) or budget.weight < 0:
            yield f"budget {name!r} has the weight {budget.weight:g}. Use a number from 0 up."
        seen.add(name)


def _policy_faults(policy: Policy) -> Iterator[str]:
    least = {
        "window": SECOND,
        "max_min_runtime": 0,
        "default_min_runtime": 0,
        "grace": 0,
        "host_lost_after": SECOND,
    }
    for name, shortest in least.items():
        if not shortest <= getattr(policy, name) <= LONGEST_DURATION:
            yield f"{name} is out of range. Use {format_duration(shortest)} to 100 years."
    if policy.default_min_runtime > policy.max_min_runtime:
        yield (
            f"default_min_runtime ({format_duration(policy.default_min_runtime)}) is over "
            f"max_min_runtime ({format_duration(policy.max_min_runtime)}). Lower it."
        )
