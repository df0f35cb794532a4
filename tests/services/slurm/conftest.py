import pytest

from tests.support.slurm import slurm_lab


@pytest.fixture(scope="session")
def slurm_cluster(tmp_path_factory):
    with slurm_lab(tmp_path_factory.mktemp("slurm")) as lab:
        yield lab


@pytest.fixture
def slurm(slurm_cluster):
    yield slurm_cluster
    slurm_cluster.empty()
