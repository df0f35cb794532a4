import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.bugs import BUGS, planted
from tests.faults.simulation import simulate

LEAST_SEEDS, MOST_SEEDS = 40, 400
SEEDS_TO_FIND_A_BUG = range(1500)
FAULTS = (
    *("decision service killed", "leader frozen", "leader cut off", "two leaders"),
    *("commit fenced", "commit in doubt", "wall clock stepped", "reader stalled"),
    *("message lost", "message late", "message repeated", "message unanswered"),
    *("agent killed", "agent frozen", "host cut off", "host rebooted", "run adopted"),
    *("host degraded", "host dead", "repair", "lease ran out", "stale run killed"),
    *("run fenced off", "host came back changed", "check fails everywhere", "weeks passed"),
    *("decided LetIn", "decided ChangeBudget", "decided ConfirmGone"),
    *("API killed", "processor killed or frozen", "key sent again"),
    *("decided Preempt", "decided Leave", "decided LoseHost", "decided Condemn"),
)


def run_command(*arguments, hash_seed=0):
    return subprocess.run(
        [sys.executable, "-m", "tests.faults", *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": str(hash_seed)},
        capture_output=True,
        text=True,
    )


def first_failure(bug):
    seeds = BUGS[bug].seed, *SEEDS_TO_FIND_A_BUG  # Any change to the code may move it.
    with planted(bug):
        return next((each for each in map(simulate, seeds) if each.failure), None)


def test_the_cluster_comes_through_every_kind_of_fault():
    """Any change to the code moves the rare faults to other seeds, so it runs until all occur."""
    missing = set(FAULTS)
    for seed in range(MOST_SEEDS):
        result = simulate(seed)
        assert not result.failure, result.failure_message
        missing = {fault for fault in missing if not result.counts[fault]}
        if seed >= LEAST_SEEDS and not missing:
            break
    assert not missing


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    result = first_failure(bug)
    assert result, "no seed shows it"
    assert re.search(BUGS[bug].symptom, result.failure), result.failure_message
    assert not simulate(result.seed).failure, "that seed fails without the bug too"


def test_a_seed_gives_the_same_journal_in_any_process():
    alone = run_command("--seeds", "12", hash_seed=1)
    shared = run_command("--seeds", "12", "--parallel", "2", hash_seed=2)
    digests = [re.search("digest.*", each.stdout)[0] for each in (alone, shared)]
    assert (alone.returncode, shared.returncode) == (0, 0)
    assert digests[0] == digests[1]


def test_a_failure_gives_the_command_that_replays_it():
    result = first_failure("key-forgotten")
    arguments = result.failure_message.partition("python -m tests.faults")[2].split()
    replayed = run_command(*arguments, "--bug", "key-forgotten")
    assert replayed.returncode == 1
    assert result.failure_message in replayed.stdout
    assert "<- JobSubmitted" in replayed.stdout
