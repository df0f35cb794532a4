"""A real agent ends real processes that show no progress, and saves their stacks."""

import sys

import psutil
import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.jobs import Ending
from tenure.services.agent.runs import request
from tenure.services.agent.supervisor.hangs.progress import ProgressClock, Silence
from tests.support.agent import launches
from tests.support.agent.rig import alive, python
from tests.support.waiting import until

TIMEOUT = 3000
HANGS = """
import os, signal, time
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
def load_batch(): time.sleep(1000)
def all_reduce(): time.sleep(1000)
child = os.fork()
os.write(1, b"pid %d\\n" % os.getpid())
all_reduce() if child else load_batch()
"""
CALLS_A_TIMER = """
import os, time
from tenure import CheckpointTimer
timer = CheckpointTimer()
open("timing", "w")
while not os.path.exists("hang"): timer.due(); time.sleep(0.05)
time.sleep(1000)
"""


def place(rig, command, timeout=TIMEOUT, **terms):
    return launches.place(rig, command, stall_timeout=timeout, **terms)


async def outlast_the_timeout(rig):
    """A silent run that starts later is the clock."""
    assert (await rig.exit_of(place(rig, "sleep 1000", TIMEOUT + 1000))).stalled


async def test_a_hung_run_fails_with_the_stacks_of_each_process_and_needs_no_agent(rig):
    job = place(rig, python(HANGS))
    pids = await rig.pids(job, 2)
    await rig.stop()
    await until(lambda: not any(map(alive, pids)), "the run to be killed")
    await rig.start()
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code, exit.stalled) == (Ending.EXITED, 137, True)
    assert not exit.out_of_memory and "no progress for 3s" in exit.detail
    assert "all_reduce (" in rig.output(job) and "load_batch (" in rig.output(job)


async def test_output_and_calls_of_a_timer_are_progress(rig):
    prints = place(rig, "until [ -e hang ]; do echo step >&2; sleep 0.1; done; sleep 1000")
    loading = "until [ -e timing ]; do echo loading; sleep 0.1; done &"
    times = place(rig, ["bash", "-c", f'{loading} "$0" -c "$1"', sys.executable, CALLS_A_TIMER])
    await until((rig.work / "timing").exists, "the timer")
    await outlast_the_timeout(rig)
    assert {prints, times}.isdisjoint(exit.job for exit in rig.exits)
    (rig.work / "hang").touch()
    assert (await rig.exit_of(prints)).stalled and (await rig.exit_of(times)).stalled
    assert "it has no Python process there" in rig.output(prints)


async def test_time_that_a_run_spends_frozen_or_stopping_does_not_count(rig):
    (folder := rig.work / "inner").mkdir()
    frozen = place(rig, "echo pid $$; while :; do echo step; sleep 0.1; done", folder=folder)
    saves = "trap 'until [ -e saved ]; do sleep 0.1; done; exit' TERM; echo pid $$"
    stopping = place(rig, f"{saves}; while :; do echo step; sleep 0.1; done")
    clock = place(rig, "echo pid $$; until [ -e hang ]; do echo; sleep 0.1; done; sleep 1000")
    (pid,), (clock_pid,) = await rig.pids(frozen), await rig.pids(clock)
    await rig.pids(stopping)
    rig.order(stopping, Order.STOP)
    await rig.idles()
    rig.down = True
    moved = folder.rename(rig.work / "moved")
    await until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED, "it to be frozen")
    (rig.work / "hang").touch()
    await until(lambda: not alive(clock_pid), "the timeout to pass")
    moved.rename(folder)
    rig.down = False
    await outlast_the_timeout(rig)
    (rig.work / "saved").touch()
    assert (await rig.exit_of(stopping)).ending is Ending.STOPPED
    assert alive(pid)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (None, "py-spy is not installed"),
        ("#!/bin/sh\necho Permission Denied; exit 1", "exited with code 1: Permission Denied"),
        ("not a program", "py-spy could not be started"),
    ],
)
async def test_stacks_that_cannot_be_read_do_not_stop_the_kill(rig, monkeypatch, script, said):
    program = rig.work / "py-spy"
    program.write_text(script or "")
    program.chmod(0o755)
    monkeypatch.setattr(request, "_find_py_spy", lambda path: str(program) if script else "")
    job = place(rig, python("import time; time.sleep(1000)"), timeout=1000)
    assert (await rig.exit_of(job)).stalled
    assert said in rig.output(job)


@pytest.mark.parametrize(
    ("printed_at", "unusual_after", "longest_pause"),
    [
        (range(1000, 1600, 10), 3600, 10),  # Its slow start is not a pause.
        ([*range(0, 600, 10), 2590], 20_000, 2000),  # It has had a long evaluation.
        ([], 3600, None),
        ([each / 10 for each in range(1000)], 3600, None),  # It showed a download, and no more.
        ([0, 200, 400], 3600, None),
    ],
)
def test_a_silence_is_unusual_by_what_went_before(printed_at, unusual_after, longest_pause):
    clock = ProgressClock(0, stall_seconds=None, quiet_seconds=3600)
    for time in printed_at:
        clock.note_progress(time)
    last = max(printed_at, default=0)
    assert clock.silence(last + unusual_after - 1) == Silence()
    assert clock.silence(last + unusual_after + 1) == Silence(0, unusual_after, longest_pause)
