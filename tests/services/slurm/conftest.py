import os

import msgspec
import pytest

from tenure.services.slurm.main import main
from tests.support.slurm import slurm_lab


@pytest.fixture(scope="session")
def slurm_cluster(tmp_path_factory):
    with slurm_lab(tmp_path_factory.mktemp("slurm")) as lab:
        yield lab


@pytest.fixture
def slurm(slurm_cluster):
    yield slurm_cluster
    slurm_cluster.empty()


@pytest.fixture
def call(slurm, tmp_path, monkeypatch, capsys):
    """In this process, for there are many cases."""
    for name in [name for name in os.environ if name.startswith(("TENURE_", "SLURM_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TENURE_HOME", str(slurm.home))
    monkeypatch.chdir(tmp_path)

    def call(line, *more):
        name, *words = line.split()
        return main(name, [*words, *more]), *capsys.readouterr()

    return call


@pytest.fixture
def submitted(slurm, call):
    def submitted(flags):
        code, out, errors = call(f"sbatch -H --parsable --wrap=true {flags}")
        assert code == 0, errors
        job = slurm.client.job(int(out))
        return msgspec.to_builtins(job) | msgspec.to_builtins(job.needs) | {"said": errors}

    return submitted
