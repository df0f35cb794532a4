"""What a run's exit says of whether it saves its work."""

import shlex
import subprocess
import sys

import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.system.timer_mark import last_touched
from tests.support.agent.launches import place
from tests.support.agent.rig import python
from tests.support.waiting import wait_until

READY = "echo ready; sleep 1000"
WAIT = "print('ready'); import time; time.sleep(1000)"
TIMED = """
from tenure import CheckpointTimer
import time
timer = CheckpointTimer()
print("ready", flush=True)
while not timer.due():
    time.sleep(0.01)
"""
MAPPED = "import mmap; file = open('state', 'r+b'); mmap.mmap(file.fileno(), 0)[0] = 1"


async def preempt(rig, job):
    await rig.says(job, "ready")
    rig.order(job, Order.PREEMPT)
    return await rig.exit_of(job)


async def test_a_timer_is_seen_below_a_shell_and_not_in_the_next_run(rig):
    timed = shlex.join([sys.executable, "-c", TIMED])
    assert (await preempt(rig, rig.place(f"env -i {timed}; :"))).used_timer
    assert not (await preempt(rig, rig.place(READY))).used_timer


@pytest.mark.parametrize("before", ["", "import os; del os.memfd_create"])
def test_each_call_of_the_timer_moves_its_mark(before):
    with subprocess.Popen([sys.executable, "-c", before + TIMED], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            first = last_touched([job.pid])
            wait_until(lambda: last_touched([job.pid]) > first, "another call")
        finally:
            job.kill()


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(f"echo 7 > step; {READY}", id="a small file"),
        pytest.param("(sh -c 'echo 7 > step; echo ready' &); sleep 1000", id="by an orphan"),
        pytest.param(f"trap 'echo 7 > step' TERM; {READY}", id="on the signal"),
        pytest.param(f"seq 100 | cat > /dev/null; {READY}", id="to a pipe"),
        pytest.param(python(f"{MAPPED}; {WAIT}"), id="through a mapping"),
        pytest.param(python(f"import socket; open = socket.socket(); {WAIT}"), id="a socket"),
    ],
)
async def test_whatever_could_be_a_checkpoint_counts_for_that_run_alone(rig, command):
    (rig.work / "state").write_bytes(b"0")
    subprocess.run(["sync", rig.work / "state"], check=True)  # A page counts when it turns dirty.
    assert not (await preempt(rig, rig.place(command))).wrote_nothing
    assert (await preempt(rig, rig.place(READY))).wrote_nothing


@pytest.mark.parametrize("output", ["", "job.log"])
async def test_output_is_no_checkpoint(rig, output):
    """On some disks, creating the file or first reading a program in a day counts as a write."""
    for _ in range(2):
        job = place(rig, f"seq 10000; seq 10000 >&2; {READY}", output=output)
        exit = await preempt(rig, job)
    assert exit.wrote_nothing
