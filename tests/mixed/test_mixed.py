"""A few seeds of the lab that mixes every feature. `python -m tests.mixed` checks thousands."""

from typing import get_args

import pytest

from tenure.schemas.decisions import Decision
from tenure.services.audit.invariants import Invariants
from tests.mixed.check import STEPS, check_seed
from tests.support.policy.mixed_lab import MixedLab

LEAST_SEEDS, MOST_SEEDS = 8, 80


async def test_it_passes_sql_snapshots_and_the_audit_with_every_kind_of_decision():
    """Any change to the core moves the rare kinds to other seeds, so it runs until all occur."""
    missing = set(get_args(Decision))
    for seed in range(MOST_SEEDS):
        missing -= {type(each) for step in await check_seed(seed) for each in step.decisions()}
        if seed >= LEAST_SEEDS and not missing:
            break
    assert not missing


@pytest.mark.parametrize("seed", range(4))
def test_every_job_ends_once_all_is_healed(seed):
    lab, invariants = MixedLab(seed), Invariants()
    for step in (*lab.steps(STEPS), *lab.settle()):
        invariants.check(step)
    assert not lab.cluster.live
