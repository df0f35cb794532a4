"""Work that an earlier release began goes on after its code is replaced on the disk.

Its supervisors, shell servers and Slurm processes keep running, and load or start modules by name.
"""

import signal
import socket
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from tests.releases.installation import Installation
from tests.releases.write_home import HOMES
from tests.support.live import pretend_config
from tests.support.slurm import SlurmLab
from tests.support.terminal import DETACH, Terminal
from tests.support.waiting import PATIENCE_SECONDS, wait_until

RANKS = "srun sh -c 'echo $SLURM_PROCID of $SLURM_NTASKS'"
# One step holds the first host's GPU through the upgrade. A second waits for it, and so loads what
# it needs to reach the other host only afterwards.
RUNNING = f"""
trap 'touch signalled' USR1
echo $PPID > main
srun -N1 --gpus=1 -w $SLURMD_NODENAME sh -c 'touch first; until [ -e go ]; do sleep 0.1; done' &
until [ -e first ]; do sleep 0.1; done
srun -N2 --gpus=2 echo waited &
until wait; do :; done
{RANKS} | sort
"""


def new_folder(lab, name):
    (lab.folder / name).mkdir()
    return lab.folder / name


def connected_steps(main_pid):
    return len(psutil.Process(main_pid).net_connections("unix")) - 1  # One is its listener.


def begin_work(lab):
    work = SimpleNamespace(lab=lab)
    lab.tenure("slurm", "install", lab.folder / "bin")
    lab.env["PATH"] = f"{lab.folder / 'bin'}:{lab.env['PATH']}"
    work.queued = lab.sbatch(new_folder(lab, "queued"), "--hold -N2 --gpus=2", f"{RANKS} | sort")
    work.running = lab.sbatch(new_folder(lab, "running"), "-N2 --gpus=2", RUNNING)
    work.plain = lab.submit("--", "sh", "-c", "echo $PPID > supervisor; exec sleep 1000")
    with Terminal(lab, "shell", "work") as terminal:
        terminal.type("export WORD=kept; echo draft > $TENURE_WORKSPACE/notes\r")
        work.bash = terminal.ask("echo $$")
        terminal.type(DETACH)
        assert terminal.end() == 0
    wait_until((lab.folder / "supervisor").exists, "the plain job to start")
    wait_until((lab.folder / "running/first").exists, "the first step to start")
    main_pid = int((lab.folder / "running/main").read_text())
    wait_until(lambda: connected_steps(main_pid) == 2, "a step to wait for another")
    work.srun = subprocess.Popen(
        ["srun", "--hold", "--gpus=1", "echo", "from afar"],
        env=lab.env,
        cwd=lab.folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    work.srun_job = work.srun.stderr.readline().split()[2]  # srun: job 5 queued and waiting...
    work.srun.send_signal(signal.SIGSTOP)  # It would give up on a long outage.
    return work


@pytest.fixture(scope="module", params=sorted(HOMES.iterdir()), ids=lambda path: path.name)
def upgraded(request, tmp_path_factory):
    installation = Installation(tmp_path_factory.mktemp("venv"), request.param)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with SlurmLab(
        tmp_path_factory.mktemp("lab"),
        pretend_config(2, host_lost_after="10m"),
        flags=["--port", port],
        env={"TMPDIR": str(tmp_path_factory.mktemp("workspaces"))},
        wrapper=installation.wrapper,
        shared_account=False,
    ) as lab:
        work = begin_work(lab)
        assert lab.stop() == 0
        installation.upgrade()
        lab.start()
        with work.srun:
            yield work
            work.srun.kill()


def test_a_queued_slurm_job_runs_its_steps_on_both_hosts(upgraded):
    lab = upgraded.lab
    lab.sh(f"scontrol release {upgraded.queued}", lab.folder)
    lab.await_state(upgraded.queued, "succeeded")
    assert (lab.folder / "queued/out").read_text() == "0 of 2\n1 of 2\n"


def test_a_running_slurm_job_takes_a_signal_and_runs_old_and_new_steps(upgraded):
    lab, folder = upgraded.lab, upgraded.lab.folder / "running"
    assert lab.sh(f"scancel --batch --signal=USR1 {upgraded.running}", folder) == ""
    wait_until((folder / "signalled").exists, "the script's trap")
    (folder / "go").touch()
    assert len(lab.await_state(upgraded.running, "succeeded")["runs"]) == 1
    assert (folder / "out").read_text() == "waited\nwaited\n0 of 2\n1 of 2\n"


def test_an_srun_that_was_waiting_for_its_job_runs_its_step(upgraded):
    upgraded.lab.tenure("release", upgraded.srun_job)
    upgraded.srun.send_signal(signal.SIGCONT)
    output, errors = upgraded.srun.communicate(timeout=PATIENCE_SECONDS)
    assert (output, upgraded.srun.returncode) == ("from afar\n", 0), errors


def test_exec_enters_a_run_under_its_old_supervisor(upgraded):
    lab = upgraded.lab
    script = 'read word; echo $word $TENURE_JOB_ID $(cut -d" " -f4 /proc/$PPID/stat); exit 7'
    done = lab.tenure("exec", upgraded.plain, "--", "sh", "-c", script, typed="hi\n", check=False)
    supervisor = (lab.folder / "supervisor").read_text()
    assert (done.stdout, done.returncode) == (f"hi {upgraded.plain} {supervisor}", 7), done.stderr


def test_a_shell_is_attached_to_and_then_restored_from_its_old_servers_save(upgraded):
    with Terminal(upgraded.lab, "shell", "work") as terminal:
        terminal.expect("Shell work is job")
        assert terminal.ask("echo $$") == upgraded.bash
        terminal.type("exit\r")
        assert terminal.end() == 0
    with Terminal(upgraded.lab, "shell", "work") as terminal:
        terminal.expect("Shell work is back")
        assert terminal.ask("echo $WORD $(cat $TENURE_WORKSPACE/notes)") == "kept draft"
