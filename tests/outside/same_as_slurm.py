"""Real Slurm prints what the transcripts say, and gives a job what Tenure gives it.

With --rewrite the transcripts take what it prints.
"""

import os
from collections import Counter
from contextlib import closing

import pytest

from tenure.schemas.notation import parse_array
from tests.outside.real_slurm import private_slurm, real_slurm
from tests.outside.slurm_combinations import (
    NODES,
    SLURM_LAB,
    TENURE_LAB,
    combination,
    contradicts,
    outcome,
)
from tests.support.network import Network
from tests.support.slurm import TRANSCRIPTS, replay, slurm_lab


@pytest.fixture(scope="module")
def slurm():
    with real_slurm() as slurm:
        yield slurm


@pytest.mark.parametrize("transcript", TRANSCRIPTS, ids=lambda path: path.stem)
def test_real_slurm_prints_the_transcript(slurm, transcript, tmp_path, request):
    slurm.empty()
    printed = replay(transcript.read_text(), tmp_path, slurm.env, slurm.wrapper)
    if request.config.getoption("--rewrite"):
        transcript.write_text(printed)
    assert printed == transcript.read_text()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with (
        closing(Network()) as network,
        private_slurm(SLURM_LAB, NODES, network.head.as_root, accounting=True) as real,
        slurm_lab(tmp_path_factory.mktemp("lab"), TENURE_LAB) as ours,
    ):
        yield real, ours


@pytest.mark.timeout(3600)
def test_random_flags_give_the_same_job(both, tmp_path):
    """SEEDS=5,200-299 chooses others. Tenure may run what Slurm refuses."""
    (real, ours), counts, differences = both, Counter(), []
    for seed in parse_array(os.environ.get("SEEDS", "1-100")).indices():
        flags = combination(seed)
        expected = outcome(flags, tmp_path / f"slurm-{seed}", real.env, real.wrapper)
        if not expected or contradicts(flags, expected):
            counts["Slurm goes against a flag" if expected else "Slurm refuses"] += 1
        elif (got := outcome(flags, tmp_path / f"tenure-{seed}", ours.env)) == expected:
            counts["the same"] += 1
        else:
            pairs = got and {k: (v, got[k]) for k, v in expected.items() if v != got[k]}
            differences.append(f"{' '.join(flags)}: {pairs or 'refused'}")
    print(dict(counts), *differences, sep="\n")
    assert counts["the same"] and not differences
