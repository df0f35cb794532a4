"""Signals, terminals and the ends of jobs, where no transcript can compare with Slurm."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support.slurm import CONFIG, slurm_lab
from tests.support.waiting import PATIENCE_SECONDS, wait_until

# It notes each signal in a file of its own, and ends on the first.
LISTENER = """
for s in TERM USR1; do trap "echo $s >> heard-$SLURM_PROCID; sleep 0.3; touch saved-$SLURM_PROCID; exit" $s; done
touch up-$SLURM_PROCID; while :; do read -t 0.1 <> <(:); done
"""  # noqa: E501


def await_files(folder, *names):
    wait_until(lambda: all((folder / name).exists() for name in names), f"the files {names}")


def test_a_preemption_sends_the_signal_to_tasks_on_all_hosts_and_awaits_them(slurm, tmp_path):
    (tmp_path / "task.sh").write_text(LISTENER)
    script = "[ $SLURM_RESTART_COUNT ] && exec echo again; srun bash task.sh; touch next"
    job = slurm.unprotect(slurm.sbatch(tmp_path, "-H -N2 --gres=gpu:1 --signal=USR1", script))
    await_files(tmp_path, "up-0", "up-1")
    slurm.client.submit(["true"], gpus=16)
    assert [run.outcome for run in slurm.client.wait(job).runs] == ["preempted", "finished"]
    assert [(tmp_path / f"heard-{rank}").read_text() for rank in (0, 1)] == ["USR1\n"] * 2
    assert (tmp_path / "saved-1").exists()
    assert not (tmp_path / "next").exists()
    assert (tmp_path / "out").read_text().endswith("DUE TO PREEMPTION ***\nagain\n")


# As Lightning does, it saves on USR1 and asks for its requeue, and then trains on until TERM.
REQUEUER = """
import os, signal, subprocess
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGTERM})
rank = os.environ["SLURM_PROCID"]
open(f"up-{rank}", "w").close()
signal.sigwait({signal.SIGUSR1})
open(f"saved-{rank}", "w").close()
if rank == os.environ["ASKER"]:
    subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=True)
signal.sigwait({signal.SIGTERM})
open(f"told-{rank}", "w").close()
"""


@pytest.fixture(scope="module")
def patient(tmp_path_factory):
    """Its grace outlasts any test."""
    with slurm_lab(tmp_path_factory.mktemp("patient"), CONFIG.replace('"8s"', '"1h"')) as lab:
        yield lab


@pytest.mark.parametrize(
    ("asker", "task"),
    [("0", "{}"), ("1", "bash -c '{}; :'"), ("", "{}")],
    ids=["the first task", "a task under a shell on another host", "scancel"],
)
def test_a_requeue_or_a_cancel_in_a_preemptions_grace_sends_term(patient, tmp_path, asker, task):
    slurm = patient
    (tmp_path / "task.py").write_text(REQUEUER)
    step = f"ASKER={asker} srun {task.format(f'{sys.executable} task.py')}"
    held = slurm.sbatch(
        tmp_path, "-H -N2 --gres=gpu:1 --signal=USR1", f"[ $SLURM_RESTART_COUNT ] || {step}"
    )
    job = slurm.unprotect(held)
    await_files(tmp_path, "up-0", "up-1")
    slurm.client.submit(["true"], gpus=16)
    await_files(tmp_path, "saved-0", "saved-1")
    if not asker:
        slurm.sh(f"scancel {job}", tmp_path)
    await_files(tmp_path, "told-0", "told-1")
    outcomes = [run.outcome for run in slurm.client.wait(job).runs]
    assert outcomes == (["preempted", "finished"] if asker else ["cancelled"])


def test_a_script_that_is_warned_of_its_limit_may_requeue_itself(slurm, tmp_path):
    script = """
    [ $SLURM_RESTART_COUNT ] && exit
    export TENURE_HOME=/nowhere
    trap 'scontrol show job $SLURM_JOB_ID && scontrol requeue $SLURM_JOB_ID' USR1
    sleep 600 & wait; wait
    """
    job = slurm.sbatch(tmp_path, "-a 5 -t 1 --signal=B:USR1@55", script)
    runs = slurm.client.wait(f"{job}_5").runs
    assert [run.outcome for run in runs] == ["requeued", "finished"]


def test_a_first_task_that_cancels_itself_spares_the_others(slurm, tmp_path):
    script = "[ $SLURM_ARRAY_TASK_ID = 1 ] || { TENURE_HOME=/no scancel $SLURM_JOB_ID; sleep 600; }"
    job = slurm.sbatch(tmp_path, "-a 0-1%1", script)
    slurm.client.wait(job)
    assert slurm.sh(f"sacct -nXP -j {job} -o state", tmp_path).split()[-1] == "COMPLETED"
    assert slurm.client.job(f"{job}_0").state == "cancelled"


@pytest.mark.parametrize("array", ["$SLURM_ARRAY_JOB_ID", '"${SLURM_ARRAY_JOB_ID}_*"'])
def test_a_first_task_may_cancel_its_whole_array(slurm, tmp_path, array):
    job = slurm.sbatch(tmp_path, "-a 0-1%1", f"scancel {array}; sleep 600")
    assert slurm.client.wait(job).tasks["cancelled"] == 2


def test_a_first_tasks_own_id_names_it_alone_from_anywhere(slurm, tmp_path):
    script = "srun printenv SLURM_JOB_ID > id-$SLURM_ARRAY_TASK_ID; touch up; sleep 600"
    array = slurm.sbatch(tmp_path, "-a 3-4%1", script)
    await_files(tmp_path, "up")
    task = (tmp_path / "id-3").read_text().strip()
    assert slurm.sh(f"squeue -hj {task} -o '%i %A'", tmp_path) == f"{array}_3 {task}\n"

    follower = slurm.sbatch(tmp_path, f"-d afterany:{task}", "true")
    slurm.sh(f"scancel {task}", tmp_path)
    assert slurm.client.wait(follower).state == "succeeded"
    assert slurm.client.job(array).tasks["cancelled"] == 1


def test_a_job_past_its_memory_is_out_of_memory(slurm, tmp_path):
    hog = f"{sys.executable} -c 'import time; kept = b\"x\" * 2**28; time.sleep(600)'"
    job = slurm.sbatch(tmp_path, "--mem=200M", hog)
    slurm.client.wait(job)
    assert slurm.sh(f"sacct -nXP -j {job} -o state", tmp_path) == "OUT_OF_MEMORY\n"


def test_a_job_past_its_limit_is_a_timeout(slurm, tmp_path):
    job = slurm.unprotect(slurm.sbatch(tmp_path, "-H", "sleep 600"), time_limit=0.5)
    slurm.client.wait(job)
    assert slurm.sh(f"sacct -nXP -j {job} -o state,exitcode", tmp_path) == "TIMEOUT|0:0\n"


def test_one_failed_task_can_end_those_on_other_hosts(slurm, tmp_path):
    script = "srun -K sh -c '[ $SLURM_PROCID = 1 ] && exec sleep 600; exit 3'"
    ended = slurm.client.wait(slurm.sbatch(tmp_path, "-N2", script))
    assert ended.state == "failed"
    assert "task 0: Exited with exit code 3" in (tmp_path / "out").read_text()


def test_the_lines_of_many_tasks_stay_whole(slurm, tmp_path):
    script = "srun seq 100000 | sort | uniq -c | awk '{print $1}' | uniq -c"
    slurm.client.wait(slurm.sbatch(tmp_path, "-N2 -n4", script))
    assert (tmp_path / "out").read_text().split() == ["100000", "4"]


def test_the_script_is_copied_at_submission_and_stays_out_of_the_journal(slurm, tmp_path):
    padding = os.urandom(150_000).hex()
    job = slurm.sbatch(
        tmp_path, "-H", f"echo secret-$((1 + 1)) $(env | grep -c TENURE_SLURM)\n#{padding}"
    )
    (tmp_path / "job.sh").unlink()
    slurm.client.release(job)
    assert "secret-" not in repr(slurm.client.wait(job))
    assert (tmp_path / "out").read_text() == "secret-2 0\n"


def test_a_terminal_reaches_a_shell_whose_steps_span_the_job(slurm, tmp_path):
    ours, its = pty.openpty()
    command = ["srun", "-Q", "-N2", "--pty", "sh"]
    with subprocess.Popen(
        command, stdin=its, stdout=its, stderr=its, env=slurm.env, cwd=tmp_path
    ) as srun:
        os.write(ours, b"test -t 0 && srun printenv SLURMD_NODENAME > hosts; exit 5\n")
        assert srun.wait(PATIENCE_SECONDS) == 5
    os.close(ours)
    os.close(its)
    assert sorted((tmp_path / "hosts").read_text().split()) == ["h-1", "h-2"]
    job = slurm.client.jobs(all=True, name="sh")[-1]
    assert slurm.client.wait(job.id).exit_code == 5


def test_an_interrupted_srun_takes_its_waiting_job_along(slurm, tmp_path):
    with subprocess.Popen(["srun", "-H", "true"], env=slurm.env, stderr=subprocess.PIPE) as srun:
        job = int(srun.stderr.readline().split()[2])
        srun.terminate()
    assert slurm.client.job(job).state == "cancelled"
