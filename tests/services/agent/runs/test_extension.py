"""What a host does when a run's minimum runtime or time limit is lengthened."""

import time

from msgspec.structs import replace

from tenure.schemas.assignment import Order
from tenure.schemas.jobs import Ending
from tests.support.agent.launches import place
from tests.support.agent.rig import HOUR, python

PRINTS_EACH_SIGNAL = """
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready")
for number in range({count}):
    signal.sigwait([signal.SIGTERM])
    print("signal", number + 1, time.time())
"""


def extend(rig, **terms):
    (run,) = rig.assignment.runs
    rig.change(runs=(replace(run, is_extended=True, **terms),))


def time_of_last_signal(rig, job):
    return float(rig.output(job).split()[-1])


async def test_a_preemption_waits_for_the_longer_protection_after_a_restart_too(rig):
    before = time.time()
    job = place(rig, python(PRINTS_EACH_SIGNAL.format(count=1)), min_runtime=1)
    await rig.says(job, "ready")
    await rig.stop()
    min_runtime = time.time() - before + 2
    extend(rig, min_runtime=round(1000 * min_runtime), order=Order.PREEMPT)
    await rig.start()
    assert (await rig.exit_of(job)).ending is Ending.STOPPED
    assert time_of_last_signal(rig, job) >= before + min_runtime


async def test_a_run_that_was_warned_is_warned_again_before_its_longer_limit(rig):
    before = time.time()
    command = python(PRINTS_EACH_SIGNAL.format(count=2))
    job = place(rig, command, time_limit=3602, warn_before=HOUR)
    await rig.says(job, "signal 1")
    warn_after = time.time() - before + 1
    extend(rig, extended_limit=HOUR + round(1000 * warn_after))
    assert (await rig.exit_of(job)).ending is Ending.WARNED
    assert time_of_last_signal(rig, job) >= before + warn_after


async def test_a_run_whose_limit_is_removed_before_its_launch_is_not_warned(rig):
    job = place(rig, "sleep 2", time_limit=3600.5, warn_before=HOUR, is_extended=True)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, 0)
