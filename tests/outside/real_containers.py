"""Jobs under real runtimes, in an image made here of a static busybox. See CONTRIBUTING.md.

It needs root, and an ordinary account in $TEST_ACCOUNT. Choose runtimes with -k.
"""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.jobs import Container, Ending, Rendezvous
from tenure.services.agent.supervisor.containers import MARK_VARIABLE
from tenure.services.agent.supervisor.process_tree import all_processes
from tests.support.agent.launches import place
from tests.support.agent.rig import AgentRig, kill_processes_in
from tests.support.waiting import until

ACCOUNT = pwd.getpwnam(os.environ["TEST_ACCOUNT"])
IMAGE = "localhost/tenure-test"
SECRET = "two\nlines, $(and) 'quotes\""
# It is no shell, and takes a second to save.
TRAINER = "#include <signal.h>\n#include <unistd.h>\n" + (
    "int main() { sigset_t s; int n; sigemptyset(&s); sigaddset(&s, SIGUSR1);"
    'sigprocmask(SIG_BLOCK, &s, 0); write(1, "ready\\n", 6); sigwait(&s, &n);'
    'sleep(1); write(1, "saved\\n", 6); return 0; }'
)
STUBBORN = "trap '' TERM; (setsid sleep 987 &); echo ready; while :; do sleep 987; done"


def as_owner(*argv, **options):
    groups = os.getgrouplist(ACCOUNT.pw_name, ACCOUNT.pw_gid)
    who = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": groups}
    env = {"HOME": ACCOUNT.pw_dir, "PATH": os.environ["PATH"]}
    return subprocess.check_output(argv, cwd="/", env=env, **who, **options)


@pytest.fixture(scope="module")
def root_folder():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        for folder in ("bin", "etc", "tmp"):
            (root / folder).mkdir()
        shutil.copy(shutil.which("busybox"), root / "bin")
        for applet in set(subprocess.getoutput("busybox --list").split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        compile = ["cc", "-static", "-xc", "-", "-o", root / "bin/train"]
        subprocess.run(compile, input=TRAINER.encode(), check=True)
        yield root


@pytest.fixture(scope="module", params=["podman", "docker", "apptainer"])
def image(request, root_folder):
    runtime = request.param
    if runtime == "apptainer":
        yield Container(str(root_folder), runtime)
        return
    archive = subprocess.check_output(["tar", "-C", root_folder, "-c", "."])
    as_owner(runtime, "import", "-", IMAGE, input=archive)
    yield Container(IMAGE, runtime)
    as_owner(runtime, "rmi", IMAGE)


@pytest.fixture
async def rig(tmp_path, image):
    """After each test, nothing may be left of its containers."""
    rig = AgentRig(tmp_path)
    await rig.start(as_owner=True)
    with tempfile.TemporaryDirectory(prefix="a, b ") as name:
        rig.work = Path(name)
        shutil.chown(name, ACCOUNT.pw_uid)
        try:
            yield rig
            await rig.stop()
            assert not [each for each in all_processes() if each.argv() == ["sleep", "987"]]
            assert image.runtime == "apptainer" or not as_owner(image.runtime, "ps", "-aq")
            assert (rig.state / "launcher.log").read_text() == ""
        finally:
            kill_processes_in(tmp_path)


def start(rig, image, script, mounts=(), **fields):
    container = Container(image.image, image.runtime, mounts)
    return place(rig, ["sh", "-c", script], container=container, user=ACCOUNT.pw_name, **fields)


async def test_a_job_has_its_account_folder_environment_and_the_hosts_network(rig, image):
    script = 'printf %s "$SECRET" > made; id -u; echo $MASTER_PORT; readlink /proc/self/ns/net'
    given = {"SECRET": SECRET, "PATH": "/host/only"}
    terms = {"environment": given, "rendezvous": Rendezvous("127.0.0.1", 20002)}
    job = start(rig, image, f"{script}; test ! -e /usr/bin/cc && exit 5", **terms)
    exit = await rig.exit_of(job)
    assert (exit.exit_code, exit.detail) == (5, ""), rig.output(job)
    network = Path("/proc/self/ns/net").readlink()
    assert rig.output(job).split()[-3:] == [str(ACCOUNT.pw_uid), "20002", str(network)]
    made = rig.work / "made"
    assert (made.read_text(), made.stat().st_uid) == (SECRET, ACCOUNT.pw_uid)


async def test_a_mount_gives_no_more_than_the_account_has(rig, image):
    (rig.work / "data").mkdir()
    shutil.chown(rig.work / "data", ACCOUNT.pw_uid)
    for name, mode in (("open", 0o644), ("roots", 0o600)):
        (rig.work / "data" / name).write_text(f"{name} text\n")
        (rig.work / "data" / name).chmod(mode)
    job = start(rig, image, "cat /data/open /data/roots; touch /data/new", ("data:/data:ro",))
    await rig.exit_of(job)
    assert "open text" in rig.output(job) and "roots text" not in rig.output(job)
    assert "Permission denied" in rig.output(job) and "Read-only" in rig.output(job)


async def test_trainers_under_a_script_get_their_signal_and_their_grace(rig, image):
    terms = {"stop_signal": "USR1", "per_gpu": True, "gpus": (0, 1)}
    job = start(rig, image, "train; echo next", environment={"SECRET": "hunter2"}, **terms)
    await until(lambda: rig.output(job).count("ready") == 2 or rig.exits)
    assert not [each for each in all_processes() if "SECRET=hunter2" in " ".join(each.argv())]
    rig.order(job, Order.PREEMPT)
    assert (await rig.exit_of(job)).ending is Ending.STOPPED, rig.output(job)
    assert rig.output(job).count("saved") == 2 and "next" not in rig.output(job)


async def test_a_warning_lets_the_script_go_on(rig, image):
    terms = {"stop_signal": "USR1", "time_limit": 3608, "warn_before": 3_600_000}
    job = start(rig, image, "train; echo next; exit 3", **terms)
    assert (await rig.exit_of(job)).exit_code == 3
    assert rig.output(job).endswith("saved\nnext\n")


@pytest.mark.parametrize("fate", ["cancel", "restart", "supervisor", "launcher"])
async def test_nothing_is_left(rig, image, fate):
    job, neighbour = (start(rig, image, STUBBORN, grace=200) for _ in range(2))
    for each in (job, neighbour):
        await rig.says(each, "ready")
    supervisor = psutil.Process(rig.folder_of(job).read().supervisor)
    if fate != "cancel":
        await rig.stop()
        killed = {"supervisor": [supervisor], "launcher": [supervisor.parent(), supervisor]}
        for process in killed.get(fate, ()):
            process.send_signal(signal.SIGKILL)
        await rig.start(as_owner=True)
    rig.order(job, Order.STOP)
    assert "removal" not in (await rig.exit_of(job)).detail
    assert len(containers_with_processes()) == 1 and len(rig.exits) == 1
    rig.order(neighbour, Order.STOP)
    assert (await rig.exit_of(neighbour)).detail == ""


def containers_with_processes():
    environments = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
    return {environment.get(MARK_VARIABLE) for environment in environments} - {None}


async def test_a_bad_command_is_the_jobs_own_failure(rig, image):
    for job in (
        start(rig, image, "exit 125"),
        place(rig, ["no-such-program"], container=image, user=ACCOUNT.pw_name),
    ):
        exit = await rig.exit_of(job)
        assert exit.ending is Ending.EXITED and exit.exit_code, rig.output(job)


async def test_a_container_that_its_runtime_cannot_start_is_a_failed_launch(rig, image):
    is_apptainer = image.runtime == "apptainer"
    unknown = Container("/none.sif" if is_apptainer else f"{IMAGE}-none", image.runtime)
    for job in (
        start(rig, image, "true", mounts=(".:/bin/busybox",)),  # a folder over a file
        start(rig, unknown, "true"),
    ):
        exit = await rig.exit_of(job)
        assert exit.ending == ("exited" if is_apptainer else "launch_failed")
        assert exit.exit_code
