"""Each file in scenarios/ is one behaviour. `--rewrite` writes the expected lines afresh."""

from pathlib import Path

import pytest

from tenure.services.policy import tuning
from tests.support.policy.scenario import play

FILES = sorted(Path(__file__).parent.glob("scenarios/*/*.txt"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_scenario(path, request):
    played = play(path.read_text())
    if request.config.getoption("--rewrite"):
        path.write_text(played)
    assert played == path.read_text()


def test_many_teams_that_owe_a_job_nothing_do_not_hide_one_that_does():
    """Each of b's teams stands worse than a/hog, but b as a whole is under its share."""
    teams = [f"b/t{number}" for number in range(tuning.BUDGETS_ASKED)]
    jobs = [("a/hog", 8)] * 8 + [("a/hog", 3)] + [("a/us", 1)] * 5 + [(team, 1) for team in teams]
    last = len(jobs) + 1
    lines = [
        f"hosts 12x8; budgets a=2 a/hog=9 a/us=1 b=2 b/idle=76 {'=1 '.join(teams)}=1",
        *(f"0:00  submit {n} budget={name} gpus={gpus}" for n, (name, gpus) in enumerate(jobs, 1)),
        f"1:01  submit {last} budget=a/us gpus=1",
        "1:30",
    ]
    assert f"preempted for job {last}: a/hog" in play("\n".join(lines) + "\n")
