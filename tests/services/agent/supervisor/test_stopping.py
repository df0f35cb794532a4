"""Who gets a run's stop signal and when, and that nothing of a run outlives it."""

import os
import shlex
import shutil
import signal
import time

import psutil
import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.jobs import Ending
from tests.support.agent.rig import HOUR, alive, python
from tests.support.waiting import until

# It has a data loader, and on its signal saves only when the test lets it.
TRAINER = """
import os, signal, subprocess, time
loader = subprocess.Popen(["sleep", "1000"])
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
print("pid", os.getpid())
signal.sigwait({signal.SIGTERM})
print("signalled")
while not os.path.exists("go"):
    time.sleep(0.01)
print("saved, and the loader", "lives" if loader.poll() is None else "is dead")
"""
TRAIN = shlex.join(python(TRAINER))
# It leaves the session, loses its parent, drops its environment and ignores the signal.
ESCAPE = """(setsid env -i /bin/sh -c 'trap "" TERM; echo pid $$; exec /bin/sleep 1000' &)"""
STUBBORN = f"{ESCAPE}; trap '' TERM; echo pid $$; sleep 1000"


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(python(TRAINER), id="alone"),
        pytest.param(f"{TRAIN}; echo after", id="under a shell"),
        pytest.param(["sh", "-c", f"bash -c {shlex.quote(TRAIN + '; :')}; :"], id="two shells"),
        pytest.param(f"{TRAIN} & wait", id="in the background"),
        pytest.param(f"{TRAIN} | tee log", id="into tee"),
        pytest.param(f"exec > >(tee log); {TRAIN}; :", id="script into tee"),
    ],
)
async def test_a_trainer_gets_its_signal_and_its_grace_and_keeps_its_loaders(rig, command):
    job = rig.place(command)
    await rig.pids(job)
    rig.order(job, Order.PREEMPT)
    await rig.says(job, "signalled")
    await rig.idles(heartbeats=15)
    assert not rig.exits
    (rig.work / "go").touch()
    assert (await rig.exit_of(job)).ending is Ending.STOPPED
    assert rig.output(job).endswith("saved, and the loader lives\n")


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("waiting", ["{}", "{} & wait", "while :; do {}; done"])
async def test_a_scripts_own_trap_runs_to_its_end(rig, shell, waiting):
    sleep = "sh -c 'echo pid $$; exec sleep 1000'"
    script = rig.work / "train.sh"
    script.write_text(
        f"#!/usr/bin/env {shell}\n"
        f"trap 'sleep 0.1 && echo saved; exit 0' TERM\n{waiting.format(sleep)}\nexit 9\n"
    )
    script.chmod(0o755)
    job = rig.place(["./train.sh"])
    await rig.pids(job)
    rig.order(job, Order.STOP)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.STOPPED, 0)
    assert rig.output(job).endswith("saved\n")


async def test_a_preemption_waits_for_the_real_minimum_runtime(rig):
    clock = "time.clock_gettime(time.CLOCK_BOOTTIME)"
    wait = f"signal.sigwait({{15}}); print({clock})"
    code = f"import signal, time; signal.pthread_sigmask(0, {{15}}); print('pid 0'); {wait}"
    before = time.clock_gettime(time.CLOCK_BOOTTIME)
    job = rig.place(python(code), min_runtime=1500)
    await until(lambda: rig.folder_of(job).read().started)
    rig.order(job, Order.PREEMPT)
    assert (await rig.exit_of(job)).ending is Ending.STOPPED
    assert float(rig.output(job).split()[-1]) >= before + 1.5


async def test_a_run_that_ends_while_its_signal_is_held_back_ended_by_itself(rig):
    job = rig.place("echo pid $$; until [ -e go ]; do sleep 0.02; done", min_runtime=HOUR)
    await rig.pids(job)
    rig.order(job, Order.PREEMPT)
    await rig.idles()
    (rig.work / "go").touch()
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, 0)


async def test_a_cancel_does_not_wait_for_a_preemption_that_is_held_back(rig):
    job = rig.place("echo pid $$; sleep 1000", min_runtime=HOUR)
    await rig.pids(job)
    rig.order(job, Order.PREEMPT)
    await rig.idles()
    rig.order(job, Order.STOP)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.STOPPED, 143)


@pytest.mark.parametrize("restart", [False, True])
async def test_hyperqueue_461_nothing_survives_a_cancel_or_outlasts_the_report(rig, restart):
    job = rig.place(STUBBORN, grace=200, gpus=(0,))
    pids = await rig.pids(job, 2)
    if restart:
        await rig.stop()
        await rig.start()
    seen, report = [], rig.report
    rig.report = lambda exit: seen.extend(map(psutil.pid_exists, pids)) or report(exit)
    rig.order(job, Order.STOP)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code, seen) == (Ending.STOPPED, 137, [False, False])


async def test_what_a_finished_job_leaves_behind_is_killed(rig):
    job = rig.place(f"{ESCAPE}; until [ -e go ]; do sleep 0.02; done")
    (orphan,) = await rig.pids(job)
    (rig.work / "go").touch()
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code, alive(orphan)) == (Ending.EXITED, 0, False)


async def test_a_run_told_to_leave_before_its_launch_is_withdrawn(rig):
    rig.down = True
    job = rig.place("touch ran")
    await until(lambda: rig.refusals)
    rig.order(job, Order.STOP)
    await until(lambda: rig.folder_of(job).read().ending)
    rig.down = False
    assert (await rig.exit_of(job)).ending is Ending.WITHDRAWN
    assert not (rig.work / "ran").exists()


@pytest.mark.parametrize("agent_is_away", [False, True])
async def test_a_killed_supervisor_leaves_no_orphans(rig, agent_is_away):
    job = rig.place(STUBBORN)
    pids = await rig.pids(job, 2)
    (neighbour,) = await rig.pids(rig.place("echo pid $$; sleep 1000"))
    if agent_is_away:
        await rig.stop()
    os.kill(rig.folder_of(job).read().supervisor, signal.SIGKILL)
    if agent_is_away:
        await until(lambda: not any(map(alive, pids)))
        await rig.start()
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.detail) == (Ending.VANISHED, "its supervisor was killed")
    assert not any(map(alive, pids)) and alive(neighbour)


async def test_the_agent_finds_the_orphans_if_the_launcher_was_killed_too(rig):
    job = rig.place("(setsid sh -c 'echo pid $$; exec sleep 1000' &); echo pid $$; sleep 1000")
    pids = await rig.pids(job, 2)
    await rig.stop()
    supervisor = psutil.Process(rig.folder_of(job).read().supervisor)
    for process in (supervisor.parent(), supervisor):
        process.kill()
        await until(lambda: not alive(process.pid))  # noqa: B023
    assert all(map(alive, pids))
    await rig.start()
    assert (await rig.exit_of(job)).ending is Ending.VANISHED
    assert not any(map(alive, pids))


async def test_a_shutdown_gives_the_job_its_signal_and_does_not_fail_it(rig):
    job = rig.place(python(TRAINER), min_runtime=HOUR)
    await rig.pids(job)
    (rig.work / "go").touch()
    os.kill(rig.folder_of(job).read().supervisor, signal.SIGTERM)
    assert (await rig.exit_of(job)).ending is Ending.VANISHED
    assert "saved" in rig.output(job)


async def test_a_run_whose_records_are_deleted_ends_itself(rig):
    pids = await rig.pids(rig.place(STUBBORN), 2)
    await rig.stop()
    # The supervisor notices at once, and may record its end while the folder is being deleted.
    shutil.rmtree(rig.state / "hosts", ignore_errors=True)
    await until(lambda: not any(map(alive, pids)))
