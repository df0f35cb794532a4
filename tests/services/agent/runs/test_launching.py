import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import Order
from tenure.schemas.jobs import Ending
from tenure.services.agent.links.link import Rejected
from tenure.services.agent.linux.process_stats import ProcessTable
from tests.support.agent.rig import HOUR, alive, processes_in, python
from tests.support.waiting import until

PRINT_ENVIRONMENT = python("import json, os; print(json.dumps(dict(os.environ)))")
HOLD_UP_READERS = """import fcntl, os, signal, time
signal.signal(signal.SIGIO, lambda *_: print("wanted"))
fcntl.fcntl(os.open({!r}, os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("held")
time.sleep(1000)"""


async def test_a_job_runs_in_its_folder_and_both_its_streams_are_uploaded_before_its_exit(rig):
    job = rig.place("pwd; echo oops > /dev/stderr; cat; exit 3")
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code, exit.host, exit.run) == (Ending.EXITED, 3, "h-1", 1)
    assert rig.output(job) == f"{rig.work}\noops\n"


async def test_arguments_reach_the_program_as_they_are(rig):
    arguments = ["two words", "$HOME; *", "", "caf\u00e9\n"]
    job = rig.place([*python("import sys; print(ascii(sys.argv[1:]))"), *arguments])
    await rig.exit_of(job)
    assert rig.output(job).strip() == ascii(arguments)


async def test_a_job_has_its_submitters_environment_and_is_told_about_itself(rig):
    given = {"MINE": "x" * 100_000, "CUDA_VISIBLE_DEVICES": "0", "TENURE_ARRAY_INDEX": "4"}
    terms = {"gpus": (2, 5), "hosts": ("h-0", "h-1", "h-2"), "min_runtime": HOUR, "grace": 2500}
    before = time.time()
    job = rig.place(PRINT_ENVIRONMENT, job=41, run=3, environment=given, **terms)
    await rig.exit_of(job)
    seen = json.loads(rig.output(job))
    assert before + 3599 <= int(seen.pop("TENURE_PROTECTED_UNTIL")) <= time.time() + 3600
    del seen["TENURE_RUN_TAG"]
    seen.pop("LC_CTYPE", None)  # Python sets this for itself.
    assert seen == {
        "MINE": given["MINE"],
        "PWD": str(rig.work),
        "CUDA_VISIBLE_DEVICES": "2,5",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "TENURE_GPU_PART": "1",
        "TENURE_JOB_ID": "41",
        "TENURE_JOB_NAME": "",
        "TENURE_JOB_USER": "researcher",
        "TENURE_JOB_BUDGET": "",
        "TENURE_RUN": "3",
        "TENURE_HOSTS": "h-0,h-1,h-2",
        "TENURE_STOP_SIGNAL": "TERM",
        "TENURE_HOST": "h-1",
        "TENURE_HOST_RANK": "1",
        "TENURE_HOST_COUNT": "3",
        "TENURE_GRACE": "2.5",
        "PYTHONUNBUFFERED": "1",
    }


async def test_a_job_with_no_environment_gets_a_plain_one_and_nothing_of_the_agents(
    rig, monkeypatch
):
    await rig.stop()
    monkeypatch.setenv("TENURE_TOKEN", "the-agents-secret")
    await rig.start()
    job = rig.place("env; cat /proc/$PPID/environ", environment=None)
    await rig.exit_of(job)
    assert "the-agents-secret" not in rig.output(job)
    assert {"CUDA_VISIBLE_DEVICES=", "TENURE_GRACE=3600"} < set(rig.output(job).splitlines())
    assert "PATH=/usr/local/bin:" in rig.output(job)


async def test_a_job_inherits_no_open_file_and_no_ignored_or_blocked_signal(rig):
    await rig.pids(rig.place("echo pid $$; sleep 1000"))
    job = rig.place(["sh", "-c", "ls /proc/$$/fd; exec grep -E 'Sig(Ign|Blk)' /proc/self/status"])
    await rig.exit_of(job)
    *files, _, blocked, _, ignored = rig.output(job).split()
    assert files == ["0", "1", "2"] and int(blocked, 16) == 0
    # glibc keeps two signals for its threads, and its `posix_spawn` leaves those ignored.
    assert not [each for each in signal.valid_signals() if int(ignored, 16) >> (each - 1) & 1]


@pytest.mark.parametrize(("command", "code"), [("kill -SEGV $$", 139), ("kill -9 0", 137)])
async def test_death_by_a_signal_is_128_and_its_number(rig, command, code):
    exit = await rig.exit_of(rig.place(command))
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, code)


@pytest.mark.parametrize(
    ("program", "script", "mode", "code", "says"),
    [
        ("secret-name", None, None, 127, "was not found. Check its spelling"),
        ("./secret-name", None, None, 127, "was not found"),
        ("./secret-name", "#!/bin/sh\n", 0o644, 126, "chmod +x"),
        ("./secret-name", "echo hello\n", 0o755, 126, "#!/bin/sh"),
        ("./secret-name", "#!/bin/sh\r\n", 0o755, 126, "Windows line break"),
    ],
)
async def test_a_program_that_cannot_run_fails_the_job_with_the_remedy(
    rig, program, script, mode, code, says
):
    if script:
        (rig.work / program).write_text(script)
        (rig.work / program).chmod(mode)
    job = rig.place([program])
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, code)
    assert says in rig.output(job) and program in rig.output(job) and "h-1" in rig.output(job)
    assert "program" in exit.detail and "secret" not in exit.detail


async def test_a_missing_folder_is_a_failed_launch_with_the_code_for_a_job_that_lacks_it_everywhere(
    rig,
):
    job = rig.place(["true"], folder=rig.work / "secret-place")
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.LAUNCH_FAILED, 126)
    assert "secret-place' cannot be entered: No such file" in rig.output(job)
    assert "folder" in exit.detail and "secret" not in exit.detail


@pytest.mark.parametrize(
    ("argv", "environment"), [(["/bin/true", "a\0b"], {}), (["/bin/true"], {"A=B": ""}), ([], {})]
)
async def test_what_no_process_could_be_given_fails_the_job_alone(rig, argv, environment):
    job = rig.place(argv, environment=environment)
    assert (await rig.exit_of(job)).exit_code in (126, 127)
    assert rig.output(job).startswith("tenure: on h-1, the program")


async def test_a_job_whose_command_is_refused_is_a_failed_launch(rig):
    job = rig.place(["true"])
    rig.launches[job] = Rejected("its environment is gone")
    assert (await rig.exit_of(job)).ending is Ending.LAUNCH_FAILED


@pytest.mark.parametrize(("user", "says"), [("root", "as root"), ("no-such-one", "no account")])
async def test_a_job_never_runs_as_root_or_for_an_unknown_account(rig, user, says):
    await rig.stop()
    await rig.start(as_owner=True)
    job = rig.place("touch ran", user=user)
    exit = await rig.exit_of(job)
    assert exit.ending is Ending.LAUNCH_FAILED  # Another host may have the account.
    assert exit.exit_code == 126 and says in exit.detail and says in rig.output(job)
    assert not (rig.work / "ran").exists()


@pytest.mark.parametrize("user", ["daemon", "nobody"])
async def test_an_account_that_a_directory_named_is_never_a_system_account(rig, user):
    await rig.stop()
    await rig.start(as_owner=True)
    job = rig.place("true", user=user, folder="/")
    rig.launches[job] = replace(rig.launches[job], min_uid=1000)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, 126)  # The host is not to blame.
    assert "a system account" in exit.detail


async def test_a_job_runs_as_its_owner_or_not_at_all(rig):
    await rig.stop()
    await rig.start(as_owner=True)
    command = "id -un > /dev/stdout; id -G"
    job = rig.place(command, user="nobody", folder="/", environment=None)
    exit = await rig.exit_of(job)
    if os.geteuid() == 0:
        name, *groups = rig.output(job).split()
        assert (exit.exit_code, name) == (0, "nobody") and "0" not in groups
    else:
        assert exit.exit_code == 126 and "cannot become 'nobody'" in rig.output(job)


async def test_a_launcher_that_was_killed_is_replaced_and_its_runs_go_on(rig):
    first = rig.place("echo pid $$; until [ -e go ]; do sleep 0.02; done; exit 5")
    await rig.pids(first)
    launcher = psutil.Process(rig.folder_of(first).read().supervisor).ppid()
    os.kill(launcher, signal.SIGKILL)
    await until(lambda: not alive(launcher))
    assert (await rig.exit_of(rig.place("touch go"))).exit_code == 0
    assert (await rig.exit_of(first)).exit_code == 5


async def supervisor_of(rig, command):
    job = rig.place(command)
    await rig.exit_of(job)
    return psutil.Process(rig.folder_of(job).read().supervisor)


async def test_a_supervisor_takes_the_next_run_and_keeps_no_file_of_the_last(rig):
    first = await supervisor_of(rig, "true")
    files = first.num_fds()
    assert await supervisor_of(rig, "echo more; exit 3") == first
    assert first.num_fds() == files


@pytest.mark.parametrize(
    "change",
    [
        "renice 19 $PPID",
        "prlimit --pid $PPID --nofile=99",
        "choom -p $PPID -n 1000",
        "chrt --idle --pid 0 $PPID",
        "taskset -pc $(awk '/Cpus_allowed_list/ {print $2 + 0}' /proc/self/status) $PPID",
    ],
)
async def test_what_a_run_sets_on_its_supervisor_does_not_reach_the_next(rig, change):
    show = "nice; ulimit -n; cat /proc/self/oom_score_adj; chrt -p $$ | cut -d: -f2; nproc"
    for command in (show, change, show):
        assert (await rig.exit_of(rig.place(command))).exit_code == 0
    assert rig.output(3) == rig.output(1)


async def test_an_idle_supervisor_that_was_killed_is_replaced(rig):
    first = await supervisor_of(rig, "true")
    first.kill()
    await until(lambda: not first.is_running())
    assert (await rig.exit_of(rig.place("exit 4"))).exit_code == 4


async def test_a_run_is_not_charged_the_cpu_time_of_its_supervisors_last(rig):
    first = await supervisor_of(rig, python("import time\nwhile time.process_time() < 0.3: pass"))
    job = rig.place("echo pid $$; exec sleep 1000")
    await rig.pids(job)
    record = rig.folder_of(job).read()
    assert record.supervisor == first.pid and record.earlier_cpu_ms >= 280
    assert ProcessTable().usage_under(first.pid, record.earlier_cpu_ms).cpu_time < 280


async def test_a_supervisor_serves_one_account(rig):
    await rig.stop()
    await rig.start(as_owner=True)
    supervisors = []
    for user in ("nobody", "daemon", "nobody"):
        await rig.exit_of(job := rig.place("true", user=user, folder="/"))
        supervisors.append(rig.folder_of(job).read().supervisor)
    assert supervisors[1] not in (supervisors[0], supervisors[2])


async def test_a_job_whose_program_hangs_on_its_disk_can_be_stopped(rig):
    program = shutil.copy("/bin/true", rig.work)
    holder = rig.place(python(HOLD_UP_READERS.format(program)))
    await rig.says(holder, "held")
    job = rig.place([program])
    await rig.says(holder, "wanted")
    rig.order(job, Order.STOP)
    assert (await rig.exit_of(job)).exit_code == 128 + signal.SIGKILL


async def test_no_process_is_left_once_the_agent_and_its_last_run_are_gone(rig, tmp_path):
    await rig.pids(rig.place("echo pid $$; until [ -e go ]; do sleep 0.02; done"))
    await rig.stop()
    names = {each.info["name"] for each in processes_in(tmp_path)}
    assert {"tenure-launcher", "tenure-run"} < names
    (rig.work / "go").touch()
    await until(lambda: not processes_in(tmp_path))


def test_the_launcher_loads_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import tenure.services.agent.supervisor.launcher;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(loaded) - sys.stdlib_module_names == {"tenure"}
