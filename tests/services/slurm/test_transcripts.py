"""The expected text is real Slurm's: `tests/outside/same_as_slurm.py` writes and checks it."""

import pytest

from tests.support.slurm import TRANSCRIPTS, replay


@pytest.mark.parametrize("transcript", TRANSCRIPTS, ids=lambda path: path.stem)
def test_the_commands_print_what_slurms_do(slurm, transcript, tmp_path):
    assert replay(transcript.read_text(), tmp_path, slurm.env) == transcript.read_text()
