"""A real agent samples real processes, and GPUs whose load the test sets."""

import asyncio

import pytest
from msgspec.structs import replace

from tenure.schemas.assignment import HealthAssignment
from tenure.schemas.config.health import Usage
from tenure.schemas.events import GpusBusy, RunIdle, RunQuiet
from tenure.schemas.quiet import Quiet
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.linux import process_stats
from tenure.services.agent.usage import probe, sampler
from tests.support.agent.machines import GIB, TRAINING, FakeProbe
from tests.support.agent.rig import HOUR, python
from tests.support.waiting import until

OFTEN = Usage(interval=20, idle_after=60)
MIB = 1024**2
# A grandchild that is detached holds 64 MiB, after one that has ended burnt 0.3 s.
HIDDEN_WORK = """
import os, time
if not os.fork():
    os.setsid()
    if not os.fork():
        while time.process_time() < 0.3: pass
    elif not os.fork():
        kept = b"x" * 64 * 2**20
        time.sleep(1000)
    os._exit(0)
time.sleep(1000)
"""


@pytest.fixture
def gpus(monkeypatch):
    """A test must list this before `rig`, which starts the agent."""
    gpus = FakeProbe()
    monkeypatch.setattr(sampler, "probe_for", lambda context: gpus)
    yield gpus
    gpus.answers.set()


def parts(rig):
    return [part for sample in rig.samples for part in sample.runs]


def said(rig, kind):
    return [report for report in rig.reports if isinstance(report, kind)]


async def more_samples(rig, count=8):
    enough = len(rig.samples) + count
    await until(lambda: len(rig.samples) >= enough, "samples")


async def test_cpu_and_ram_are_of_the_whole_tree_and_count_once_through_a_restart(rig):
    def cpu_time():
        return sum(part.cpu_time or 0 for part in parts(rig))

    rig.change(usage=OFTEN)
    rig.place(python(HIDDEN_WORK), gpus=(0, 1))
    await until(lambda: cpu_time() >= 280 and parts(rig)[-1].memory_bytes > 64 * MIB, "the work")
    assert {(part.loads, part.idle_gpus) for part in parts(rig)} == {((None, None), 0)}

    await rig.stop()
    rig.samples.clear()
    await rig.start()
    await more_samples(rig)
    assert cpu_time() < 280 and parts(rig)[-1].memory_bytes > 64 * MIB
    assert not rig.reports  # Pretend GPUs are never idle.


async def test_a_host_with_no_run_does_nothing(rig, monkeypatch):
    monkeypatch.setattr(sampler.Sampler, "_sample", None)
    rig.change(usage=OFTEN)
    await rig.idles()
    assert not rig.task.done() and not rig.samples


async def test_the_hosts_of_a_process_share_one_scan():
    shared, io = process_stats.ProcessScanner(), IoThreads()
    passes = await asyncio.gather(*(shared.scan(io) for _ in range(128)))
    assert len(set(passes)) == 1 and await shared.scan(io) is not passes[0]
    io.close()


async def test_a_run_that_ends_between_two_samples_still_held_its_gpus(gpus, rig):
    rig.change(usage=Usage(interval=1000 * 24 * HOUR))
    await rig.exit_of(rig.place("sleep 0.05", gpus=(3,)))
    rig.change(usage=OFTEN)
    (part,) = await until(lambda: parts(rig), "a sample")
    assert part.span > 0 and part.loads == (None,)


async def test_an_idle_run_is_reported_until_it_works_again(gpus, rig):
    gpus.gpus[1] = TRAINING
    rig.change(usage=OFTEN)
    rig.place("sleep 1000", gpus=(0, 1))
    idle = rig.place("sleep 1000", gpus=(2,))
    rig.place("sleep 1000")
    await until(lambda: said(rig, RunIdle), "the flag")
    rig.change(runs=tuple(replace(run, idle=run.job == idle) for run in rig.assignment.runs))

    await rig.stop()
    await rig.start()
    await more_samples(rig)
    assert set(said(rig, RunIdle)) == {RunIdle(idle, 1, "h-1", True)}
    gpus.gpus[2] = TRAINING
    await until(lambda: RunIdle(idle, 1, "h-1", False) in rig.reports, "the flag to be lifted")
    assert not rig.exits


async def test_a_gpu_that_is_busy_outside_any_run_is_reported_until_it_is_free(gpus, rig):
    gpus.gpus[0] = gpus.gpus[5] = TRAINING
    rig.place("sleep 1000", gpus=(0,))
    rig.change(usage=OFTEN)
    await until(lambda: rig.reports, "a report")
    assert rig.reports[0] == GpusBusy("h-1", (5,), "90% load and 40,960 MiB")
    rig.change(care=HealthAssignment(avoided=(5,)))
    gpus.gpus[5] = probe.GpuReading(3, GIB // 2)
    await until(lambda: GpusBusy("h-1", ()) in rig.reports, "it to be free")


async def test_no_gpu_is_touched_during_a_repair(gpus, idle_rig):
    rig = idle_rig  # An agent that started first could sample before it heard of the repair.
    rig.change(usage=OFTEN, care=HealthAssignment(repairs=1, repairing="sleep 1000"))
    await rig.start()
    rig.place("sleep 1000", gpus=(0,))
    await more_samples(rig)
    assert gpus.reads == 0


async def test_a_hung_driver_stops_no_heartbeat_and_makes_no_run_idle(gpus, rig, monkeypatch):
    monkeypatch.setattr(probe, "READ_TIMEOUT_SECONDS", 0.01)
    gpus.answers.clear()
    rig.change(usage=OFTEN)
    rig.place("sleep 1000", gpus=(0,))
    await more_samples(rig)
    await rig.idles()
    assert {part.loads for part in parts(rig)} == {(None,)} and not rig.reports


async def test_samples_wait_out_an_outage_in_order(gpus, rig):
    rig.change(usage=OFTEN)
    await rig.says(rig.place("echo up; sleep 1000"), "up")
    rig.down, enough = True, gpus.reads + 5
    await until(lambda: gpus.reads >= enough, "samples to pile up")
    rig.down = False
    await more_samples(rig)
    assert [sample.number for sample in rig.samples] == list(range(1, len(rig.samples) + 1))


async def test_a_gpu_that_is_idle_beside_one_that_works_is_reported(gpus, rig):
    gpus.gpus[1] = TRAINING
    rig.change(usage=OFTEN)
    job = rig.place("sleep 1000", gpus=(0, 1))
    reports = await until(lambda: said(rig, RunQuiet), "the report")
    assert reports[0] == RunQuiet(job, 1, "h-1", Quiet(idle_gpus=(0,)))
