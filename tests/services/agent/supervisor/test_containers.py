"""The runtimes' command lines, and a run under a stand-in. tests/outside has the real ones."""

import json
import os
import resource
import shlex
import signal
import subprocess
import sys

import pytest

from tenure.schemas import jobs
from tenure.schemas.assignment import Order
from tenure.schemas.config.cluster import JobSettings
from tenure.schemas.jobs import Ending
from tenure.services.agent.supervisor.containers import (
    ContainerSpec,
    Invocation,
    exec_invocation,
    run_invocation,
)
from tenure.services.agent.supervisor.start_errors import CannotStart
from tests.support.agent.launches import TRAIN, place
from tests.support.agent.rig import alive

ENVIRONMENT = {"SECRET": "hunter2", "CUDA_VISIBLE_DEVICES": "4,5", "LD_PRELOAD": "x", "PATH": "/x"}
TWO_GPUS = {"gpu_uuids": ("GPU-a", "GPU-b"), "devices": ("/dev/nvidia4", "/dev/fpga0")}
# As in a container, all that the command started dies with it.
STAND_IN = f"""#!{sys.executable} -S
import json, os, subprocess, sys
words = sys.argv[1:]
with open(sys.argv[0] + ".calls", "a") as calls:
    print(json.dumps(words), file=calls)
if words[0] == "run":
    given = dict(word.split("=")[1:] for word in words if word.startswith("--env=TENURE_CONTAINER"))
    command = words[words.index("image") + 1 :]
    env = os.environ | given | {{"PATH": os.defpath}}
    main = subprocess.Popen(command, env=env, process_group=0)
    main.wait()
    subprocess.run(f"kill -9 -{{main.pid}} 2> /dev/null", shell=True)
    sys.exit(main.returncode % 256)
"""


def call(runtime, folder="/", image="ubuntu", **fields):
    container = ContainerSpec(runtime, f"/bin/{runtime}", "/bin", "name", image, **fields)
    return run_invocation(container, 1, str(folder), Invocation(["train", "--fast"], ENVIRONMENT))


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The stand-in is the only runtime on the agent's PATH. This gives what it was asked."""
    program = tmp_path / "bin" / "docker"
    program.parent.mkdir()
    program.write_text(STAND_IN)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    log = program.with_suffix(".calls")
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


@pytest.mark.parametrize("runtime", ["docker", "podman"])
def test_variables_go_by_name_and_gpus_are_numbered_anew(runtime):
    argv, environment = call(runtime, **TWO_GPUS)
    assert argv[-3:] == ["ubuntu", "train", "--fast"] and "hunter2" not in shlex.join(argv)
    assert {"--env=SECRET", "--network=host", "--device=/dev/fpga0", "--name=name-1"} < set(argv)
    assert not {"--env=PATH", "--env=LD_PRELOAD"} & set(argv)
    assert (environment["SECRET"], environment["CUDA_VISIBLE_DEVICES"]) == ("hunter2", "0,1")
    assert call(runtime).environment["NVIDIA_VISIBLE_DEVICES"] == "void"


@pytest.mark.parametrize("runtime", ["docker", "podman", "apptainer"])
def test_a_secret_goes_in_whatever_its_name_and_is_in_no_argument(runtime):
    container = ContainerSpec(runtime, f"/bin/{runtime}", "/bin", "name", "ubuntu")
    job = Invocation(["train"], {"TENURE_SECRETS": "CONDA_TOKEN", "CONDA_TOKEN": "hunter2"})
    argv, environment = run_invocation(container, 0, "/", job)
    assert "hunter2" in environment.values() and "hunter2" not in shlex.join(argv)


def test_each_runtime_is_given_its_gpus_account_and_limits_in_its_own_way():
    docker = call("docker", cores=(2, 3), memory_mib=512, **TWO_GPUS).argv
    assert {'--gpus="device=GPU-a,GPU-b"', "--cpuset-cpus=2,3", "--memory=512m"} < set(docker)
    assert f"--user={os.getuid()}:{os.getgid()}" in docker
    podman = call("podman", **TWO_GPUS).argv
    assert {"--device=nvidia.com/gpu=GPU-b", "--cgroups=disabled"} < set(podman)
    argv, environment = call("apptainer", **TWO_GPUS)
    assert {"--nv", "docker://ubuntu"} < set(argv) and "hunter2" not in shlex.join(argv)
    assert environment["APPTAINERENV_CUDA_VISIBLE_DEVICES"] == "4,5"


def test_docker_is_told_of_nvidias_files_so_that_a_reload_of_systemd_leaves_them_open():
    devices = "/dev/nvidia4", "/dev/nvidiactl", "/dev/nvidia-uvm-not-loaded"
    docker, podman = (call(each, devices=devices).argv for each in ("docker", "podman"))
    assert [word for word in docker + podman if word.startswith("--device")] == [
        "--device=/dev/nvidia4",
        "--device=/dev/nvidiactl",
    ]


@pytest.mark.parametrize("infinity", [-1, 2**64 - 1])  # before Python 3.15, and from it on
def test_docker_gets_unlimited_locked_memory_as_it_writes_that(monkeypatch, infinity):
    monkeypatch.setattr(resource, "RLIM_INFINITY", infinity)
    monkeypatch.setattr(resource, "getrlimit", lambda _: (infinity, infinity))
    assert "--ulimit=memlock=-1" in call("docker").argv


def test_a_path_cannot_add_options_to_its_mount(tmp_path):
    (tmp_path / 'a,rw "b"').mkdir()
    argv = call("apptainer", tmp_path, mounts=['a,rw "b":/data:ro']).argv
    assert [word.removeprefix("--mount=type=bind,") for word in argv if "--mount" in word] == [
        f"source={tmp_path},destination={tmp_path}",
        f'"source={tmp_path}/a,rw ""b""",destination=/data,readonly',
    ]


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"image": "--privileged"}, "is not an image"),
        ({"mounts": ["/tmp:relative"]}, "is not a mount"),
        ({"mounts": ["/tmp:/data:ro,suid"]}, "is not a mount"),
        ({"mounts": [":/data"]}, "is not a mount"),
        ({"mounts": ["/no/such/folder"]}, "cannot be mounted: No such file"),
    ],
)
def test_a_malformed_image_or_mount_is_refused(fields, says):
    with pytest.raises(CannotStart, match=says):
        call("docker", **fields)


@pytest.mark.parametrize(
    "container", [jobs.Container("image", "podman"), jobs.Container("train.sif")]
)
async def test_a_runtime_that_the_host_lacks_is_a_failed_launch(rig, calls, container):
    job = place(rig, ["true"], container=container)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.LAUNCH_FAILED, 127)
    assert f"{container.runtime or 'apptainer'} was not found" in rig.output(job)


def runtime_that(run, info=0, image=0, started=None):
    """A script with these exit codes. `started` is its container's time, if it made one."""
    container = f"echo {started}T00:00:00Z" if started else "exit 1"
    answers = f"run) exit {run};; info) exit {info};; image) exit {image};; container) {container}"
    return f"#!/bin/sh\ncase $1 in {answers};; esac\n"


@pytest.mark.parametrize(
    ("runtime", "ending", "code"),
    [
        pytest.param("#!/no/such/loader\n", Ending.LAUNCH_FAILED, None, id="damaged"),
        pytest.param(runtime_that(125, info=1, image=1), Ending.LAUNCH_FAILED, None, id="down"),
        pytest.param(runtime_that(126, started="0001-01-01"), Ending.LAUNCH_FAILED, 126, id="hook"),
        pytest.param(runtime_that(125, image=1), Ending.LAUNCH_FAILED, 125, id="no pull"),
        pytest.param(runtime_that(127, started="2026-03-01"), Ending.EXITED, 127, id="bad command"),
    ],
)
async def test_a_runtimes_own_failure_is_told_from_the_jobs(
    rig, calls, tmp_path, runtime, ending, code
):
    (tmp_path / "bin" / "docker").write_text(runtime)
    exit = await rig.exit_of(place(rig, ["true"], container=jobs.Container("image")))
    assert (exit.ending, exit.exit_code) == (ending, code)


async def test_a_container_that_exits_as_dockers_daemon_stops_has_vanished(rig, calls, tmp_path):
    (tmp_path / "bin" / "docker").write_text("#!/bin/sh\n[ $1 = run ]\n")
    exit = await rig.exit_of(place(rig, ["true"], container=jobs.Container("image")))
    assert exit.ending is Ending.VANISHED


async def test_a_script_in_a_container_outlives_its_trainers_grace(rig, calls):
    job = place(rig, f"{TRAIN}; echo next", container=jobs.Container("image"))
    (trainer,) = await rig.pids(job)
    rig.order(job, Order.PREEMPT)
    await rig.says(job, "got 15")
    await rig.idles(heartbeats=15)
    assert alive(trainer)
    (rig.work / "go").touch()
    assert (await rig.exit_of(job)).ending is Ending.STOPPED
    assert rig.output(job).endswith("saved\n") and calls()[-1][0] == "rm"


async def test_a_container_is_removed_even_if_its_supervisor_was_killed(rig, calls):
    job = place(rig, "echo pid $$; sleep 1000", container=jobs.Container("image"))
    await rig.pids(job)
    os.kill(rig.folder_of(job).read().supervisor, signal.SIGKILL)
    await rig.exit_of(job)
    run, remove = calls()
    assert remove[:2] == ["rm", "--force"] and f"--name={remove[-1]}" in run


async def test_what_a_daemon_started_for_a_run_is_killed_with_it(rig, calls):
    job = place(rig, "echo pid $$; sleep 1000", container=jobs.Container("image"))
    await rig.pids(job)
    tagged = {"TENURE_RUN_TAG": rig.folder_of(job).read().tag}
    with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env=tagged) as daemons_child:
        rig.order(job, Order.STOP)
        await rig.exit_of(job)
        assert daemons_child.wait(timeout=60) == -signal.SIGKILL


async def test_a_container_is_given_the_jobs_umask(rig, calls):
    assert "--umask=0077" in call("podman", umask=0o077).argv
    inside = call("docker", umask=0o027).argv
    command = [*inside[inside.index("ubuntu") + 1 : -2], "/bin/sh", "-c", "umask"]
    assert subprocess.run(command, capture_output=True, umask=0o022).stdout == b"0027\n"
    container = jobs.Container("image")
    await rig.exit_of(place(rig, ["/bin/true"], container=container, umask=0o077))
    assert any("umask 077" in word for words in calls() for word in words)


@pytest.mark.parametrize("runtime", ["podman", "docker"])
def test_an_exec_command_joins_the_container_and_a_task_gets_its_own(runtime, tmp_path):
    container = ContainerSpec(runtime, f"/bin/{runtime}", "/bin", "run", "ubuntu")
    command = Invocation(["ls", "-l"], {"API_KEY": "hush"})
    joining, task = (
        exec_invocation(container, str(tmp_path), command, own) for own in (False, True)
    )
    assert "exec" in joining.argv and joining.argv[-4:] == ["--env=API_KEY", "run-0", "ls", "-l"]
    assert "--rm" in task.argv and task.argv[-3:] == ["ubuntu", "ls", "-l"]
    assert "--name=run-0" not in task.argv
    for call in (joining, task):
        assert call.environment["API_KEY"] == "hush" and "hush" not in str(call.argv)


async def test_it_gets_its_results_folder_and_the_search_paths_that_it_set(rig, calls, tmp_path):
    given = {"PYTHONPATH": "src", "LD_LIBRARY_PATH": "/host/lib", "TENURE_GIVEN": "PYTHONPATH"}
    files = {"keeps_files": True, "site": JobSettings(local_folder=str(tmp_path))}
    container = jobs.Container("image")
    job = place(rig, "echo $TENURE_RESULTS", container=container, environment=given, **files)
    await rig.exit_of(job)
    folder, words = rig.output(job).removesuffix("/results\n"), calls()[0]
    assert f"--mount=type=bind,source={folder},destination={folder}" in words
    assert "--env=PYTHONPATH=src" in words and "LD_LIBRARY_PATH" not in shlex.join(words)
