"""Unmodified submitit, on a live pretend cluster."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.waiting import wait_until

SWEEP = f"{sys.executable} {Path(__file__).with_name('sweep.py')}"


def test_a_function_on_two_hosts_and_an_array_give_their_results(slurm, tmp_path):
    said = slurm.sh(f"{SWEEP} function_and_array", tmp_path)
    assert said == "[(0, 0, 2, 2), (1, 1, 2, 2)] [4, 9, 16]\n"


def test_a_preempted_job_checkpoints_is_requeued_once_and_resumes(slurm, tmp_path):
    with ThreadPoolExecutor() as background:
        said = background.submit(slurm.sh, f"{SWEEP} preempted", tmp_path)
        wait_until((tmp_path / "id").exists, "the submission")
        job = slurm.unprotect(int((tmp_path / "id").read_text()))
        wait_until((tmp_path / "up").exists, "the trainer")
        slurm.client.submit(["true"], gpus=16).wait()
        assert said.result() == "resumed\n"
    assert [run.outcome for run in slurm.client.wait(job).runs] == ["preempted", "finished"]
    assert "this job is preempted" in (tmp_path / f"logs/{job}_0_log.err").read_text()


def test_a_cancelled_job_is_done_and_does_not_checkpoint(slurm, tmp_path):
    # submitit ignores SIGTERM, so only the end of the grace stops it.
    assert slurm.sh(f"{SWEEP} cancelled", tmp_path) == "RUNNING CANCELLED True\n"
    job = slurm.client.wait(int((tmp_path / "id").read_text()))
    assert [run.outcome for run in job.runs] == ["cancelled"]
    log = (tmp_path / f"logs/{job.id}_0_log.err").read_text()
    assert "Bypassing signal SIGTERM" in log
    assert "Caught signal" not in log
