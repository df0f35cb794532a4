"""A run that a shutdown ends has vanished, whatever its exit code."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tenure.schemas.jobs import Ending
from tenure.services.agent.runs import handles
from tenure.services.agent.supervisor.supervisor import SHUTTING_DOWN
from tests.support.agent.rig import alive
from tests.support.waiting import until

# As Lightning does, it exits with 0 on SIGTERM.
POLITE = "trap 'exit 0' TERM; sleep {}; echo pid $$; sleep 1000 & wait"
SAVES_UNTIL_TOLD = """
    trap 'echo saving; until [ -e go ]; do sleep 0.05; done; echo saved > checkpoint; exit' TERM
    echo pid $$; sleep 1000 & wait
"""
UNIT = (Path(__file__).parents[4] / "deploy/systemd/tenure-shutdown.service").read_text()


def stop_command(rig):
    flags = re.search(r"/bin/python (.*) /var/lib/tenure-agent", UNIT)[1].split()
    return [sys.executable, *flags, rig.state]


def stops_before(unit):
    return unit in " ".join(re.findall(r"^After=(.*)", UNIT, re.MULTILINE)).split()


async def polite_run(rig, age=0):
    job = rig.place(POLITE.format(age))
    (pid,) = await rig.pids(job)
    return job, psutil.Process(pid), psutil.Process(rig.folder_of(job).read().supervisor)


@pytest.mark.parametrize("first_to_go_on", ["job", "supervisor"])
async def test_the_last_sweep_of_a_shutdown_ends_no_run_with_success(rig, first_to_go_on):
    job, main, supervisor = await polite_run(rig)
    launcher = supervisor.parent()
    await rig.stop()
    for number in (signal.SIGSTOP, signal.SIGTERM):
        for process in (launcher, supervisor, main):
            process.send_signal(number)
    launcher.resume()
    if first_to_go_on == "job":
        main.resume()
        await until(lambda: not alive(main.pid), "the job to exit")
    supervisor.resume()  # It sends the job its own SIGCONT, if that is still stopped.
    await rig.start()
    assert (await rig.exit_of(job)).ending is Ending.VANISHED


async def test_an_exit_just_before_the_supervisors_own_signal_does_not_count(rig, monkeypatch):
    patient = "from tenure.services.agent.supervisor import supervisor as h; "
    patient += "h.SETTLE_FRACTION = h.LONGEST_SETTLE_SECONDS = 1000; "
    await rig.stop()
    bootstrap = handles._BOOTSTRAP.replace("from tenure", f"{patient}from tenure")
    monkeypatch.setattr(handles, "_BOOTSTRAP", bootstrap)
    await rig.start()
    job, main, supervisor = await polite_run(rig, age=0.1)
    main.terminate()
    await until(lambda: not supervisor.children(), "the supervisor to see the exit")
    supervisor.terminate()
    assert (await rig.exit_of(job)).ending is Ending.VANISHED


@pytest.mark.parametrize(
    ("state", "expected"),
    [("stopping", (Ending.VANISHED, SHUTTING_DOWN)), ("degraded", (Ending.EXITED, ""))],
)
async def test_an_exit_while_systemd_stops_its_units_does_not_count(
    rig, tmp_path, monkeypatch, state, expected
):
    systemctl = tmp_path / "bin" / "systemctl"
    systemctl.parent.mkdir()
    systemctl.write_text(f"#!/bin/sh\n[ $1 = is-system-running ] && echo {state}; exit 1\n")
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", f"{systemctl.parent}:{os.environ['PATH']}")
    job, main, _ = await polite_run(rig, age=1)
    main.terminate()
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.detail) == expected


async def test_the_shutdown_unit_gives_each_run_its_signal_and_waits_for_it(rig):
    ended = rig.place("true")
    await rig.exit_of(ended)
    slow = "trap 'sleep 0.5; echo saved >> checkpoint; exit 0' TERM; echo pid $$; sleep 1000 & wait"
    jobs = [rig.place(slow), rig.place(slow)]
    pids = [pid for job in jobs for pid in await rig.pids(job)]
    await rig.stop()
    subprocess.run(stop_command(rig), check=True)
    assert (rig.work / "checkpoint").read_text() == "saved\n" * 2
    assert not any(map(alive, pids))
    await rig.start()
    assert [(await rig.exit_of(job)).ending for job in jobs] == [Ending.VANISHED] * 2


async def test_while_runs_save_the_agent_sends_heartbeats_and_launches_and_reports_nothing(rig):
    assert stops_before("tenure-agent.service")
    quick, main, _ = await polite_run(rig)
    slow = rig.place(SAVES_UNTIL_TOLD)
    await rig.pids(slow)
    unit = await asyncio.create_subprocess_exec(*stop_command(rig))
    await rig.says(slow, "saving")
    await until(lambda: not alive(main.pid) and quick in rig.fully_uploaded, "the quick run to end")
    late = rig.place("true")
    await rig.idles()
    (rig.work / "go").touch()
    assert await unit.wait() == 0
    await rig.idles()
    assert (rig.work / "checkpoint").read_text() == "saved\n"
    assert not rig.exits
    assert not rig.folder_of(late).path.exists()
    await rig.stop()
    await rig.start()
    endings = [(await rig.exit_of(job)).ending for job in (quick, slow, late)]
    assert endings == [Ending.VANISHED, Ending.VANISHED, Ending.EXITED]


async def test_a_run_that_the_scheduler_gives_up_during_a_shutdown_is_killed(rig):
    job = rig.place(SAVES_UNTIL_TOLD)
    (pid,) = await rig.pids(job)
    unit = await asyncio.create_subprocess_exec(*stop_command(rig))
    await rig.says(job, "saving")
    rig.release(job)
    await until(lambda: not alive(pid), "the run to be killed")
    assert await unit.wait() == 0


def test_runs_are_stopped_before_the_daemons_of_their_containers():
    assert stops_before("docker.service")
    assert stops_before("containerd.service")
