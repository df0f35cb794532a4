"""The rule that a sealed prediction names must behave as it did when it got its version."""

import hashlib
import math
from itertools import product
from random import Random

from tenure.projections.accounting.flow_balance import Stability
from tenure.services.simulator.stability import seal
from tenure.services.simulator.stability.cell import Cell, CellJobs
from tenure.services.simulator.stability.cell_runs import CellFigures, measure
from tenure.services.simulator.stability.model import MODEL_POLICIES, deadline, simulate_model
from tenure.services.simulator.stability.study import Case, survey

# Add an entry for a new version. Never change that of a version which was released.
RECORDED = {1: "a810a02c25efc2e1"}

BALANCES = (0, 0.49, 0.69, 0.7, 0.71, 0.99, 0.9949, 0.995, 1)
GROWTHS = (1, 1.3, 1.31, 1.99, 2, 4)


def judged(lowest, highest, growth, odd_seed, complete):
    """One of three seeds has these figures, and the others keep up."""

    def figures(run):
        is_odd = run.seed == odd_seed
        jct = run.seed * (growth if run.horizon > 1 else 1) * (2 if run.seed == 3 else 1)
        balances = {1: highest, 64: lowest} if is_odd else {1: 1, 64: 1}
        return CellFigures(complete or not is_odd, jct, {1: jct / 2, 64: run.jobs / jct}, balances)

    case = Case("fifo", Cell(seeds=3, first_seed=1))
    (result,) = survey([case], lambda runs: list(map(figures, runs)))
    return result.verdict.value, result.mean_jct, result.worst_class_jct, result.growth


def measured(seed):
    """Short queues with rare widths and long tails, some of which give up or never end."""
    chance = Random(seed)
    arrivals = sorted(float(int(100 * chance.random())) for _ in range(60))
    widths = [(1, 1, 1, 1, 8, 64)[int(6 * chance.random())] for _ in arrivals]
    durations = [float(int(1 / (chance.random() + 0.005))) for _ in arrivals]
    jobs = CellJobs(arrivals, widths, durations, durations)
    ends = [
        at + work if seed % 2 or work < 50 else math.inf
        for at, work in zip(arrivals, durations, strict=True)
    ]
    gave_up = math.inf in simulate_model(jobs, MODEL_POLICIES["fifo"], 0, most_present=20)
    return tuple(measure(jobs, ends)), deadline(jobs), gave_up


def test_the_rule_changes_only_with_its_version():
    cases = product(BALANCES, (0.5, 1), GROWTHS, (1, 3), (True, False))
    verdicts = [judged(*case) for case in cases]
    assert {verdict for verdict, *_ in verdicts} == set(Stability)
    behaviour = seal.current_rule(), verdicts, [measured(seed) for seed in range(40)]
    digest = hashlib.sha256(repr(behaviour).encode()).hexdigest()[:16]
    assert RECORDED.get(seal.RULE_VERSION) == digest, (
        f"The verdict rule has changed. Raise RULE_VERSION, and record {digest} for it."
    )
