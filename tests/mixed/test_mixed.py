"""A few seeds of the lab that mixes every feature. `python -m tests.mixed` checks thousands."""

from collections import Counter
from typing import get_args

import pytest

from tenure.schemas.decisions import Decision
from tenure.services.audit.invariants import Invariants
from tests.mixed.check import STEPS, check_seed
from tests.support.policy.mixed_lab import MixedLab

SEEDS = range(8)


async def test_it_passes_sql_snapshots_and_the_audit_with_every_kind_of_decision():
    made = Counter()
    for seed in SEEDS:
        made.update(
            type(decision) for step in await check_seed(seed) for decision in step.decisions()
        )
    assert set(get_args(Decision)) - set(made) == set()


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_every_job_ends_once_all_is_healed(seed):
    lab, invariants = MixedLab(seed), Invariants()
    for step in (*lab.steps(STEPS), *lab.settle()):
        invariants.check(step)
    assert not lab.cluster.live
