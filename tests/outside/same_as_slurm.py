"""Real Slurm prints what the transcripts say. With --rewrite they take what it prints."""

import pytest

from tests.outside.real_slurm import real_slurm
from tests.support.slurm import TRANSCRIPTS, replay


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
