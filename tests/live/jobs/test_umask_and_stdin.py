"""A job inherits its submitter's umask, but not their standard input."""

import os
import stat

import pytest

from tenure.schemas.errors import BadInput
from tests.support.live import TENURE
from tests.support.slurm import slurm_lab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with slurm_lab(tmp_path_factory.mktemp("umask")) as lab:
        yield lab


def modes(folder, *names):
    return [stat.S_IMODE((folder / name).stat().st_mode) for name in names]


@pytest.mark.parametrize("umask", [0o077, 0o002])
def test_a_jobs_files_and_its_output_files_have_the_submitters_umask(lab, tmp_path, umask):
    lab.wrapper = "sh", "-c", f'umask {umask:o}; exec "$@"', "sh"
    try:
        lab.tenure("run", "--", "touch", "quick", cwd=tmp_path)
        lab.tenure("run", "--output", "logs/out", "--", "touch", "forked", cwd=tmp_path)
    finally:
        lab.wrapper = ()
    assert modes(tmp_path, "quick", "forked", "logs/out") == [0o666 & ~umask] * 3
    assert modes(tmp_path, "logs") == [0o777 & ~umask]


def test_the_client_sends_its_umask_and_exec_has_it_too(lab, tmp_path):
    before = os.umask(0o027)
    try:
        job = lab.client.submit(["sleep", "600"], folder=tmp_path)
    finally:
        assert os.umask(before) == 0o027
    lab.await_state(job.id, "running")
    assert lab.tenure("exec", job.id, "--", "sh", "-c", "umask").stdout == "0027\n"
    job.cancel()
    with pytest.raises(BadInput, match="0 to 511"):
        lab.client.submit(["true"], umask=777)


def test_run_warns_of_input_that_the_job_will_not_get(lab, tmp_path):
    (tmp_path / "data").write_text("a line\n")
    assert "standard input is empty" in lab.sh(f"{TENURE} run -- cat < data 2>&1", tmp_path)
    assert lab.sh(f"{TENURE} run -- cat < /dev/null 2>&1", tmp_path) == ""


def test_a_batch_script_has_the_umask_of_sbatch_and_tasks_that_of_srun(lab, tmp_path):
    script = "umask; umask 027; srun sh -c umask"
    job = lab.sh(f"umask 077; sbatch --parsable -N2 -o out --wrap '{script}'", tmp_path)
    lab.client.wait(int(job))
    assert (tmp_path / "out").read_text().split() == ["0077", "0027", "0027"]
    assert modes(tmp_path, "out") == [0o600]
