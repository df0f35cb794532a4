"""Nothing that was released is removed or changed, and nothing is added by accident."""

import pytest

from tests.surface import commands, files, live, outputs, python_names, routes, topics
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
FROM_A_CLUSTER = {"metrics": live.describe_metrics, "variables": live.describe_variables}


@pytest.mark.parametrize("kind", [*FROM_THE_CODE, *FROM_A_CLUSTER])
def test_it_is_as_recorded(kind, request):
    if kind in FROM_A_CLUSTER:
        lines = FROM_A_CLUSTER[kind](request.getfixturevalue("cluster"))
    else:
        lines = FROM_THE_CODE[kind]()
    check(FOLDER / f"{kind}.txt", lines, request.config.getoption("--rewrite"))


def test_each_kind_has_a_record_and_each_record_is_checked():
    assert {path.stem for path in FOLDER.iterdir()} == {*FROM_THE_CODE, *FROM_A_CLUSTER}
