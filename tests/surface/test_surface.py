"""Nothing that was released is removed or changed, and nothing is added by accident."""

import pytest

from tests.surface import (
    commands,
    files,
    live,
    outputs,
    python_names,
    routes,
    slurm_variables,
    topics,
    webhooks,
    written,
)
from tests.surface.record import FOLDER, check

FROM_THE_CODE = {
    "commands": commands.describe,
    "slurm": commands.describe_slurm,
    "outputs": outputs.describe,
    "routes": routes.describe,
    "python": python_names.describe,
    "files": files.describe,
    "topics": topics.describe,
}
FROM_A_CLUSTER = {
    "metrics": live.describe_metrics,
    "variables": live.describe_variables,
    "sheets": live.describe_sheets,
}
FROM_A_TRIAL = {
    "written": written.describe,
    "webhooks": webhooks.describe,
    "slurm_variables": slurm_variables.describe,
}
KINDS = [*FROM_THE_CODE, *FROM_A_CLUSTER, *FROM_A_TRIAL]


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_as_recorded(kind, request):
    if kind in FROM_A_CLUSTER:
        lines = FROM_A_CLUSTER[kind](request.getfixturevalue("cluster"))
    elif kind in FROM_A_TRIAL:
        lines = FROM_A_TRIAL[kind](request.getfixturevalue("tmp_path"))
    else:
        lines = FROM_THE_CODE[kind]()
    check(FOLDER / f"{kind}.txt", lines, request.config.getoption("--rewrite"))


def test_each_kind_has_a_record_and_each_record_is_checked():
    assert {path.stem for path in FOLDER.iterdir()} == set(KINDS)
