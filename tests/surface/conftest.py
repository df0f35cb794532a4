import pytest

from tests.support.live import LiveCluster
from tests.surface.live import CONFIG


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LiveCluster(tmp_path_factory.mktemp("surface"), CONFIG) as cluster:
        yield cluster
