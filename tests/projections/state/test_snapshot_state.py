from collections import defaultdict, deque
from enum import Enum
from fractions import Fraction

import msgspec
import pytest

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.fleet import Fleet
from tenure.projections.state.snapshot_state import SnapshotState, cluster_from, snapshot_state_of
from tenure.projections.state.transitions import apply_step
from tenure.services.policy.core import decide
from tests.support.policy.random_lab import random_steps
from tests.support.policy.scenario import ScenarioPlayer
from tests.support.policy.varied_lab import any_lab

# A snapshot need not restore these caches.
CACHES = {"FairShareLedger._user_order", "Pool._statuses", "Pool.cache"}
CACHES |= {"HostsByCount._from", "CapsInForce.first_in_line"}
CACHES |= {"HostsByCount._counts"}  # the inverse of `_hosts`, with leftover zeros
# Here the order of insertion means something. In other dicts it is an accident.
ORDERED = {"Cluster.hosts", "Cluster.jobs", "Cluster.live", "Cluster.leaves"}
ORDERED |= {"Cluster.pools", "Fleet.grown_hosts", "FairShareLedger.accounts"}


def restored(cluster):
    return cluster_from(
        msgspec.json.decode(msgspec.json.encode(snapshot_state_of(cluster)), type=SnapshotState)
    )


def state_of(value, path="cluster", field="", above=()):
    """(Path, field, value) for all that is reachable. It knows no attribute of the folds."""
    if callable(value) or id(value) in above:
        return
    is_record = isinstance(value, msgspec.Struct) and not isinstance(value, Fleet)  # for its order
    if is_record or isinstance(value, int | float | str | Fraction | Enum | set | None):
        yield path, field, value
    elif isinstance(value, dict):
        if field in ORDERED:
            yield path, field, tuple(value)
        for key, item in value.items():
            yield from state_of(item, f"{path}[{key!r}]", field, above)
    elif isinstance(value, list) and all(type(item) is int for item in value):
        yield path, field, tuple(value)
    elif isinstance(value, list | tuple | deque):
        for index, item in enumerate(value):
            yield from state_of(item, f"{path}[{index}]", field, above)
    else:
        for name in getattr(value, "__slots__", None) or vars(value):
            if (field := f"{type(value).__name__}.{name}") not in CACHES:
                item = getattr(value, name)
                yield from state_of(item, f"{path}.{name}", field, (*above, id(value)))


def missed_by_a_snapshot(cluster):
    before, after = ({p: v for p, _, v in state_of(each)} for each in (cluster, restored(cluster)))
    return sorted(path for path in before | after if before.get(path, ...) != after.get(path, ...))


@pytest.mark.parametrize("seed", range(8))
def test_restoring_at_any_step_gives_the_same_later_decisions(seed):
    """One copy is restored before every step, and others run on from where they were restored."""
    lab, copies = any_lab(seed), [Cluster()]
    for step in lab.steps(200):
        copies[-1] = restored(copies[-1])
        for copy in copies:
            decided = decide(copy, step.time, [intake.event for intake in step.intakes])
            assert decided.answers == [intake.answer for intake in step.intakes], step.number
            assert (decided.cycle, decided.wake_at) == (step.cycle, lab.wake_at), step.number
        if step.number % 50 == 0:
            copies.append(restored(lab.cluster))


def test_a_snapshot_misses_no_state():
    """If this fails after a change to the state, add the new part to `snapshot_state.py`."""
    values = defaultdict(set)
    for seed in range(8):
        lab = any_lab(seed)
        for step in lab.steps(200):
            if step.number % 10 == 0:
                assert missed_by_a_snapshot(lab.cluster) == [], (seed, step.number)
            if step.number % 5 == 0:
                for _, field, value in state_of(lab.cluster):
                    if len(values[field]) < 2:
                        values[field].add(repr(value))
    # State that never changed here would have passed unseen.
    pool = lab.cluster.pools["default", "GPU"]
    parts = [lab.cluster, pool, pool.ledger]
    holders = {f"{type(part).__name__}.{name}": part for part in parts for name in vars(part)}
    plain = {field for field, part in holders.items() if is_empty(part, field)} - CACHES
    assert {field for field in plain | values.keys() if len(values[field]) < 2} == {
        "Cluster.ports",  # counts that are all 1
        "Stranding.unsettled",  # emptied by each decision
        "Cluster.awaiting_caps",  # rare in these labs, so the next test has it
    }


def test_a_snapshot_keeps_a_reservation_under_a_cap():
    player = ScenarioPlayer()
    player.play("hosts 2x8; budgets a=1 a/x=1 a/y=1; budget a max_gpus=4")
    player.play("0:00  submit 1 budget=a/x gpus=4")
    player.play("0:30  submit 2 budget=a/y gpus=2")
    assert player.cluster.awaiting_caps and missed_by_a_snapshot(player.cluster) == []


def is_empty(part, field):
    """An empty collection gives `state_of` nothing to report."""
    return getattr(part, field.partition(".")[2]) in ({}, [], deque())


def test_new_state_would_be_noticed():
    cluster = Cluster()
    for step in random_steps(0, 20):
        apply_step(cluster, step)
    cluster.caps.debts = {"a": 1}
    assert "cluster.caps.debts['a']" in missed_by_a_snapshot(cluster)
