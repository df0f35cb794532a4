"""What a running job holds, as its variables and the listings tell it, and what it used."""

import json
import re
import signal
import subprocess
import sys

from tests.support.waiting import wait_until

TOLD = "echo $SLURM_CPUS_ON_NODE $SLURM_JOB_CPUS_PER_NODE $SLURM_TASKS_PER_NODE $SLURM_MEM_PER_NODE"


def test_an_exclusive_job_is_told_that_it_has_whole_hosts(slurm, tmp_path):
    script = f"{TOLD} $SLURM_GPUS_ON_NODE; srun echo task; squeue -hj $SLURM_JOB_ID -o '%C %m %b'"
    id = slurm.sbatch(tmp_path, "-W -N2 --exclusive --mem=0", script)
    said = (tmp_path / "out").read_text()
    assert said == "64 64(x2) 64(x2) 524288 8\ntask\ntask\n128 512G gres:gpu:8\n"
    held = slurm.sh(f"sacct -nXPj {id} -o AllocTRES", tmp_path)
    assert held == "billing=128,cpu=128,gres/gpu=16,mem=1T,node=2\n"


def test_tasks_that_do_not_divide_evenly_get_no_more_than_they_ask(slurm, tmp_path):
    script = f"{TOLD}; srun -l printenv CUDA_VISIBLE_DEVICES | sort | cut -d' ' -f2 | xargs"
    id = slurm.sbatch(tmp_path, "-W -n9 --gpus-per-task=1 -c2 --mem=1G", script)
    assert (tmp_path / "out").read_text() == "10 10,8 5,4 1024\n0 1 2 3 4 0 1 2 3\n"
    assert slurm.client.job(id).gpu_count == 9


def test_nodes_that_differ_are_preempted_and_requeued_together(slurm, tmp_path):
    script = "srun sh -c 'echo $SLURM_RESTART_COUNT >> runs; [ $SLURM_RESTART_COUNT ] || sleep 600'"
    id = slurm.unprotect(slurm.sbatch(tmp_path, "-H -N2 -n3 --gpus-per-task=1", script))
    runs = tmp_path / "runs"
    wait_until(lambda: runs.exists() and runs.read_text() == "\n" * 3, "the first run")
    slurm.client.submit(["true"], gpus=16)
    assert slurm.client.wait(id).state == "succeeded"
    assert runs.read_text().split() == ["1"] * 3
    rows = slurm.sh(f"sacct -nPj {id} -o JobID,AllocTRES", tmp_path)
    held = [(f"{id}", "168G"), (f"{id}.batch", "112G"), (f"{id}.0", "168G")]
    assert re.findall(r"(.*)\|.*mem=(\w+)", rows) == held


def test_a_failures_last_lines_have_no_records_of_steps(slurm, tmp_path):
    id = slurm.sbatch(tmp_path, "-W -N2 -n3", "srun -N1 -n1 echo the cause; exit 3")
    out = tmp_path / "out"
    lines = (f"The script's output is in {out}", f"The end of {out}:", "the cause")
    wait_until(lambda: slurm.client.failure(id).hosts[0].last_lines == lines, "the last lines")


def test_a_heterogeneous_job_has_a_group_for_each_component(slurm, tmp_path):
    (tmp_path / "job.sh").write_text(
        "#!/bin/sh\n#SBATCH -o out -w h-2 --gpus=2 -c3\n#SBATCH hetjob\n#SBATCH -n2\n"
        "echo $SLURM_HET_SIZE $SLURM_JOB_NODELIST $SLURM_JOB_NODELIST_HET_GROUP_1\n"
        "srun --het-group=1 printenv SLURMD_NODENAME\nsqueue -hj $SLURM_JOB_ID -o '%i %C %N %b'\n"
    )
    id = int(slurm.sh("sbatch -W --parsable job.sh", tmp_path))
    listed = f"{id}+0 3 h-2 gres:gpu:2\n{id}+1 2 h-1 N/A\n"
    assert (tmp_path / "out").read_text() == f"2 h-2 h-1\nh-1\nh-1\n{listed}"


def test_accounting_has_each_step_and_what_it_used(slurm, tmp_path):
    fill = "import time; x = b'1' * (200 << 20)\nwhile time.process_time() < 0.3: pass"
    script = f"""
        srun -n1 sh -c 'exit 3'; srun -J fill {sys.executable} -c "{fill}"
        srun -n1 sh -c 'touch up; exec sleep 600' & until [ -e done ]; do sleep 0.1; done
    """
    id = slurm.sbatch(tmp_path, "-p gpu -N2 --mem=2G", script)
    running = f"sstat -anPj {id} -o JobID,NTasks"
    wait_until(lambda: f"{id}.2" in slurm.sh(running, tmp_path), "the last step")
    assert slurm.sh(running, tmp_path) == f"{id}.batch|1\n{id}.2|1\n"
    (tmp_path / "done").touch()
    slurm.client.wait(id)

    fields = "JobName,State,NNodes,ExitCode,MaxRSS,TotalCPU"
    rows = [x.split("|") for x in slurm.sh(f"sacct -nPj {id} -o {fields}", tmp_path).splitlines()]
    assert [row[:3] for row in rows] == [
        ["job.sh", "COMPLETED", "2"],
        ["batch", "COMPLETED", "1"],
        ["sh", "FAILED", "1"],
        ["fill", "COMPLETED", "2"],
        ["sh", "CANCELLED", "1"],
    ]
    assert rows[2][3] == "3:0"
    assert 200 < int(rows[3][4].removesuffix("K")) / 1024 < 300
    assert rows[0][5] >= rows[3][5] >= "00:00.600"
    (job,) = json.loads(slurm.sh(f"sacct --json -j {id}", tmp_path))["jobs"]
    assert job["derived_exit_code"]["status"] == "SIGNALED"
    assert job["steps"][2]["nodes"]["list"] == ["h-1", "h-2"]
    report = dict(line.split(": ") for line in slurm.sh(f"seff {id}", tmp_path).splitlines())
    assert 200 < float(report["Memory Utilized"].split()[0]) < 1000


def test_requeueing_a_job_that_has_ended_runs_a_copy(slurm, tmp_path):
    id = slurm.sbatch(tmp_path, "-W", "echo ran >> runs")
    copy = int(slurm.sh(f"scontrol requeue {id}", tmp_path).split()[-1].rstrip("."))
    assert slurm.client.wait(copy).state == "succeeded"
    assert (tmp_path / "runs").read_text() == "ran\nran\n"


def test_salloc_holds_a_job_for_its_command_and_ends_it_with_its_code(slurm, tmp_path):
    command = "echo $SLURM_JOB_ID $SLURM_JOB_CPUS_PER_NODE; srun printenv SLURMD_NODENAME; exit 3"
    said = slurm.sh(f"salloc -Q -N2 -c2 --gres=gpu:1 sh -c '{command}'; echo $?", tmp_path).split()
    assert (said[1], sorted(said[2:4]), said[4]) == ("2(x2)", ["h-1", "h-2"], "3")
    assert slurm.client.wait(int(said[0])).exit_code == 3


def test_a_job_ends_when_its_sallocs_terminal_closes(slurm, tmp_path):
    command = ["salloc", "-Q", "sh", "-c", "echo $SLURM_JOB_ID; exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=slurm.env, cwd=tmp_path, **pipes) as salloc:
        id = int(salloc.stdout.readline())
        salloc.send_signal(signal.SIGHUP)
        assert slurm.client.wait(id).state == "cancelled"


def test_salloc_with_no_shell_lasts_and_an_immediate_one_gives_up(slurm, tmp_path):
    id = int(slurm.sh("salloc --no-shell -G16", tmp_path).split()[-1])
    assert "Requested nodes are busy" in slurm.sh("salloc -I -G1 true", tmp_path)
    assert slurm.sh(f"srun --jobid={id} -N1 -n1 printenv SLURM_GPUS_ON_NODE", tmp_path) == "8\n"
    assert [job.id for job in slurm.client.jobs()] == [id]
