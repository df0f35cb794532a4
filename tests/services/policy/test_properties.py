"""What holds after every step, whatever the events."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.snapshot_state import snapshot_state_of
from tenure.projections.state.transitions import apply_step
from tenure.schemas import decisions as d
from tenure.schemas.avro.codec import STEPS
from tenure.services.audit.invariants import Invariants
from tenure.services.policy.core import decide
from tenure.services.policy.explain.explainer import Explainer
from tests.support.policy.varied_lab import any_lab

SEEDS = range(16)
STEPS_PER_SEED = 300


@pytest.mark.parametrize("seed", SEEDS)
def test_no_rule_is_broken_and_every_job_ends_once_all_is_healed(seed):
    lab, invariants = any_lab(seed), Invariants()
    for step in lab.steps(STEPS_PER_SEED):
        invariants.check(step)
        assert lab.wake_at is None or lab.wake_at >= step.time
    for step in lab.settle():
        invariants.check(step)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_the_fold_of_the_journal_equals_the_live_state(seed):
    lab, folded = any_lab(seed), Cluster()
    for step in lab.steps(STEPS_PER_SEED):
        apply_step(folded, STEPS.decode(STEPS.encode(step)))
        assert snapshot_state_of(folded) == snapshot_state_of(lab.cluster)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_explaining_changes_no_decision(seed):
    twin = Cluster()
    for step in any_lab(seed).steps(STEPS_PER_SEED // 2):
        explainer = Explainer(twin, step.time)
        for job in list(twin.live.values())[-6:]:
            assert explainer.brief(job) and explainer.why(job).reason
        verdict = decide(twin, step.time, [intake.event for intake in step.intakes])
        assert verdict.cycle == step.cycle


@pytest.mark.parametrize("seed", SEEDS)
def test_with_no_fault_every_promise_is_kept_and_only_gets_earlier(seed):
    promised = {}
    for step in any_lab(seed, faults=False).steps(STEPS_PER_SEED):
        for decision in step.decisions():
            match decision:
                case d.Unreserve():
                    pytest.fail(decision.reason)
                case d.Reserve(job=job, start_by=start_by):
                    assert step.time < start_by <= promised.get(job, start_by)
                    promised[job] = start_by
                case d.Preempt(for_job=job) if job is not None:
                    assert job in promised
                case d.Place(job=job) | d.Finish(job=job):
                    assert step.time <= promised.pop(job, step.time)


def test_the_random_lab_reaches_every_kind_of_decision():
    steps = (step for seed in SEEDS for step in any_lab(seed).steps(STEPS_PER_SEED))
    made = Counter(type(decision) for step in steps for decision in step.decisions())
    assert set(made) == set(d.Decision.__args__)


def test_decisions_do_not_depend_on_the_hash_seed():
    program = (
        "from tests.support.policy.varied_lab import any_lab\n"
        "for seed in range(4): print(list(any_lab(seed).steps(300))[-1].previous)"
    )
    heads = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            cwd=Path(__file__).parents[3],
        )
        for hash_seed in ("1", "2", "3")
    }
    assert len(heads) == 1
