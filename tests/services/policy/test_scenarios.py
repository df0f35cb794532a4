"""Each file in scenarios/ is one behaviour. `--rewrite` writes the expected lines afresh."""

from pathlib import Path

import pytest

from tests.support.scenario import play

FILES = sorted(Path(__file__).parent.glob("scenarios/*.txt"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_scenario(path, request):
    played = play(path.read_text())
    if request.config.getoption("--rewrite"):
        path.write_text(played)
    assert played == path.read_text()
