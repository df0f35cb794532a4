"""An edited file, merged with what managers have changed."""

import random

import pytest
from msgspec.structs import replace

from tenure.schemas.config.changes import BudgetChange, Verb, config_after
from tenure.schemas.config.cluster import Budget, Config, find_config_fault
from tenure.schemas.config.merging import Merge

APPLIED = Config(tuple(Budget(name, 1.0) for name in ("a", "a/x", "a/y", "b", "c")))
CHANGES = {
    "x=2": BudgetChange(Verb.SET, "a/x", 2.0),
    "x=3": BudgetChange(Verb.SET, "a/x", 3.0),
    "x=2 in p": BudgetChange(Verb.SET, "a/x", 2.0, "p"),
    "x=3 in p": BudgetChange(Verb.SET, "a/x", 3.0, "p"),
    "purpose": BudgetChange(Verb.SET, "a/x", purpose="tests"),
    "move x": BudgetChange(Verb.MOVE, "a/x", to="b/x"),
    "add x/1": BudgetChange(Verb.CREATE, "a/x/1"),
    "add z": BudgetChange(Verb.CREATE, "a/z"),
    "drop a": BudgetChange(Verb.REMOVE, "a"),
    "close a": BudgetChange(Verb.CLOSE, "a"),
}


def after(*names):
    config = APPLIED
    for name in names:
        config = config_after(config, CHANGES[name])
    return config


def unordered(config):
    return replace(config, budgets=tuple(sorted(config.budgets, key=lambda each: each.name)))


@pytest.mark.parametrize(
    ("file", "manager"),
    [("purpose", "x=2"), ("add z", "move x"), ("x=2", "x=3 in p"), ("x=2", "x=2")],
)
def test_changes_to_different_things_are_both_made(file, manager):
    merge = Merge(APPLIED, after(file), after(manager))
    assert (merge.conflicts, unordered(merge.config)) == ([], unordered(after(file, manager)))


@pytest.mark.parametrize(
    ("file", "manager", "budget"),
    [
        ("x=2", "x=3", "a/x"),
        ("x=2 in p", "x=3 in p", "a/x"),
        ("x=2 in p", "move x", "a/x"),
        ("x=2", "move x", "a/x"),
        ("add x/1", "move x", "a/x"),
        ("drop a", "add z", "a/z"),
        ("drop a", "x=2", "a/x"),
        ("drop a", "x=2 in p", "a/x"),
        ("add z", "close a", "a"),
        ("close a", "add z", "a/z"),
    ],
)
def test_a_conflict_is_named(file, manager, budget):
    merge = Merge(APPLIED, after(file), after(manager))
    assert [each.budget for each in merge.conflicts] == [budget]


def test_any_merge_is_sound_and_a_second_changes_nothing():
    chance = random.Random(1)
    for _ in range(500):
        file, lasting = (after(*chance.sample(list(CHANGES), chance.randrange(4))) for _ in "12")
        if not (find_config_fault(file) or find_config_fault(lasting)):
            merged = Merge(APPLIED, file, lasting).config
            again = Merge(file, file, merged)
            assert (find_config_fault(merged), again.config, again.conflicts) == (None, merged, [])
