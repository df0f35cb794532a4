import pytest

from tests.support.live import LiveCluster


@pytest.fixture
def new_cluster(tmp_path):
    """Makes clusters that are not started yet, and cleans up after them."""
    made = []

    def make(config=None, **options):
        made.append(LiveCluster(tmp_path / f"cluster{len(made)}", config, **options))
        return made[-1]

    yield make
    for cluster in made:
        cluster.close()
