"""`tenure rerun` of jobs that came from Slurm's commands."""


def test_failed_tasks_run_the_stored_script_and_see_the_first_arrays_size(slurm, tmp_path):
    script = "srun echo $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT\n"
    script += "[ $SLURM_ARRAY_TASK_ID = 0 ] || [ -e mended ]"
    old = slurm.sbatch(tmp_path, "--array=0-1 -o out.%A_%a", script)
    assert slurm.client.wait(old).state == "failed"
    (tmp_path / "job.sh").unlink()
    (tmp_path / "mended").touch()

    new = int(slurm.tenure("rerun", old, "--failed", "--time-limit=10m").stdout)
    assert slurm.client.wait(new).state == "succeeded"
    files = {path.name: path.read_text() for path in tmp_path.glob(f"out.{new}_*")}
    assert files == {f"out.{new}_1": "1 of 2\n"}
    for flag in ("--gpus=2", "--array=0-5", "--current-env"):
        assert "to sbatch again" in slurm.refusal("rerun", old, flag)


def test_a_job_of_srun_is_refused(slurm, tmp_path):
    job = int(slurm.sh("srun printenv SLURM_JOB_ID", tmp_path))
    assert "served the srun" in slurm.refusal("rerun", job)
