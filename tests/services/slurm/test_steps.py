"""Steps on a live pretend cluster. tests/outside has real MPI libraries, runtimes and Nextflow."""

import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from tenure.services.slurm.running.hub import Hub
from tenure.services.slurm.running.link import Abort, Hello
from tests.support.waiting import PATIENCE_SECONDS, wait_until

RANK = f"{sys.executable} -S {Path(__file__).with_name('pmi_rank.py')}"
# It acts as the script that Nextflow submits for a task does.
NEXTFLOW_WRAPPER = """#!/bin/bash
#SBATCH --no-requeue --signal B:USR2@30 -t 00:05:00
on_exit() {{
    exit_status=${{code:=$?}}
    printf -- $exit_status > {folder}/.exitcode
}}
nxf_main() {{
    trap on_exit EXIT
    trap 'kill $!' TERM USR2
    touch .command.begin
    (echo begun >> result; [ $SLURM_RESTART_COUNT ] || exec sleep 600) &
    wait $! || code=$?
}}
nxf_main
"""


def output(slurm, folder, flags, script):
    slurm.client.wait(slurm.sbatch(folder, flags, script))
    return (folder / "out").read_text().splitlines()


def test_a_step_sees_its_own_gpus_and_cpus(slurm, tmp_path):
    script = """
    show='echo $SLURM_PROCID $SLURM_CPUS_ON_NODE ${SLURM_STEP_GPUS-unset} "[$CUDA_VISIBLE_DEVICES]"'
    CUDA_VISIBLE_DEVICES=7 srun -n3 -c1 -m cyclic --gpus-per-task=1 sh -c "$show" | sort
    srun -n1 --gpus=1 srun --gres=none sh -c "$show"
    """
    lines = output(slurm, tmp_path, "-N2 -n4 -c2 --gpus-per-node=2", script)
    assert lines == ["0 2 0,1 [0]", "1 1 0 [0]", "2 2 0,1 [1]", "0 4 unset []"]


def test_a_script_may_size_its_steps_by_variables(slurm, tmp_path):
    script = """
    SLURM_NTASKS_PER_NODE=2 srun printenv SLURM_STEP_TASKS_PER_NODE | uniq
    export SLURM_NTASKS=3 SRUN_CPUS_PER_TASK=2
    srun sh -c 'echo $SLURM_STEP_TASKS_PER_NODE $SLURM_CPUS_PER_TASK' | uniq
    srun -n1 -c4 sh -c 'echo $SLURM_STEP_TASKS_PER_NODE $SLURM_CPUS_PER_TASK'
    """
    assert output(slurm, tmp_path, "-N2 --gres=gpu:1", script) == ["2(x2)", "2,1 2", "1 4"]


def test_a_step_in_a_heterogeneous_job_has_its_own_components_variables(slurm, tmp_path):
    script = """
    show='echo $SLURM_PROCID $SLURM_NTASKS ${SLURM_CPUS_PER_TASK-no} "[$CUDA_VISIBLE_DEVICES]"'
    srun --het-group=1 sh -c "$show"
    srun --het-group=0,1 sh -c "$show" | sort
    srun --container-name=unknown true 2>&1
    """
    *lines, refusal = output(slurm, tmp_path, "-p gpu -c3 --gpus=1 : -p gpu --gpus=2", script)
    assert lines == ["0 1 no [0,1]", "0 2 3 [0]", "1 2 no [0,1]"]
    assert "Add --container-image" in refusal


def test_wait_ends_the_tasks_that_outlast_the_first(slurm, tmp_path):
    script = "srun --wait=1 sh -c '[ $SLURM_PROCID = 3 ] || sleep 600' 2> errors; echo $?"
    assert output(slurm, tmp_path, "-N2 -n4", script) == ["137"]
    assert "--wait ends the others" in (tmp_path / "errors").read_text()


def test_ranks_on_two_hosts_find_one_another_by_either_version_of_pmi(slurm, tmp_path):
    script = f"srun -n3 {RANK} 1 | sort; srun -n1 {RANK} 2 : -n1 {RANK} 2 | sort"
    mapping = "(vector,(0,1,2),(1,1,1))"
    assert output(slurm, tmp_path, "-N2 -n4", script) == [
        *(f"0 3 from1 {mapping}", f"1 3 from2 {mapping}", f"2 3 from0 {mapping}"),
        *("0 2 from;;1", "1 2 from;;0"),
    ]


def test_no_rank_waits_for_one_that_failed_or_runs_alone_in_silence(slurm, tmp_path):
    script = f"""
    srun {RANK} 1 fail 2> errors; echo $?
    srun sh -c '[ $SLURM_PROCID = 1 ] || {RANK} 1' 2>> errors; echo $?
    srun --mpi=none {RANK} 2 2>> errors
    """
    assert output(slurm, tmp_path, "-N2", script) == ["5", "1", "0 1 from;;0", "0 1 from;;0"]
    errors = (tmp_path / "errors").read_text()
    assert "task 1 failed before MPI_Finalize" in errors
    assert "task 1 ended without MPI_Init" in errors
    assert "is rank 0 of 1" in errors


def answer(port, greeting):
    with socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS) as connection:
        connection.sendall(greeting)
        try:
            connection.shutdown(socket.SHUT_WR)
            return connection.makefile("rb").read()
        except OSError as error:  # The server hung up before it had read everything.
            assert not isinstance(error, TimeoutError)
            return b""


def test_a_steps_ports_serve_nobody_without_its_secrets(slurm, tmp_path):
    task = "echo $PMI_ID $PMI_PORT $PMIX_SERVER_URI2 > new; mv new ports; until [ -e go ]; do sleep 0.1; done"  # noqa: E501
    job = slurm.sbatch(tmp_path, "", f"srun sh -c '{task}'")
    wait_until((tmp_path / "ports").exists, "the task")
    id, pmi, pmix = (int(w.rpartition(":")[2]) for w in (tmp_path / "ports").read_text().split())
    assert answer(pmi, b"cmd=initack pmiid=0\ncmd=abort\n") == b""
    assert answer(pmi, b"cmd=init pmi_version=1\ncmd=abort\n") == b""
    assert answer(pmi, b"cmd=init pmi_version=2\n10    cmd=abort;").count(b"cmd=") == 1
    assert answer(pmix, b"another namespace") == b""
    assert b"size=1" in answer(pmi, b"cmd=initack pmiid=%d\n" % id)
    (tmp_path / "go").touch()
    assert slurm.client.wait(job).state == "succeeded"


def test_srun_hears_only_runners_that_know_its_secret():
    heard = []
    address = Hub("127.0.0.1", heard.append).address
    for secret in ("0" * len(address.secret), address.secret):
        lines = msgspec.json.Encoder().encode_lines([Hello(0), Abort(secret, 1)])
        answer(address.port, secret.encode() + lines)
    assert heard == [Abort(address.secret, 1)]


@pytest.fixture
def task_folder(tmp_path):
    (folder := tmp_path / "ab" / ("c" * 30)).mkdir(parents=True)
    (folder / ".command.run").write_text(NEXTFLOW_WRAPPER.format(folder=folder))
    return folder


def test_a_preempted_task_of_nextflows_leaves_no_exit_code_and_starts_afresh(slurm, task_folder):
    line = "sbatch --parsable -H -o .command.log --gpus=1 .command.run"
    job = slurm.unprotect(int(slurm.sh(line, task_folder)))
    wait_until((task_folder / "result").exists, "the task")
    (marker := task_folder / ".tenure-fence-other").mkdir()
    preemptor = slurm.client.submit(["test", "!", "-e", f"{task_folder}/.exitcode"], gpus=16)
    assert preemptor.wait().state == "succeeded"
    assert [run.outcome for run in slurm.client.wait(job).runs] == ["preempted", "finished"]
    assert [(task_folder / name).read_text() for name in ("result", ".exitcode")] == [
        "begun\n",
        "0",
    ]
    assert marker.exists()


def test_a_wrapper_that_is_submitted_again_by_hand_keeps_its_no_requeue(slurm, task_folder):
    (task_folder / ".command.begin").touch()
    job = int(slurm.sh("sbatch --parsable -H .command.run", task_folder))
    assert not slurm.client.job(job).requeue


# The task ends once it is signalled, and the signal comes to a thread other than the main one.
OTHER_THREAD = """
import signal, threading, time
from tenure.services.slurm.running.remote_task import TaskMonitor

class Task:
    signalled = threading.Event()

    def signal(self, number):
        self.signalled.set()

    def wait(self):
        while "futex" not in open("/proc/self/wchan").read() and time.monotonic() < limit:
            time.sleep(0.05)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        return 7 * self.signalled.wait()

limit = time.monotonic() + 1
print(TaskMonitor().run([Task()], None))
"""


def test_srun_passes_on_a_signal_whichever_of_its_threads_gets_it():
    command = [sys.executable, "-c", OTHER_THREAD]
    assert subprocess.check_output(command, timeout=PATIENCE_SECONDS) == b"7\n"
