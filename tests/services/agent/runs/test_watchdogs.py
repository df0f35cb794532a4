"""A real agent keeps real processes to their part, with no cgroup. The GPUs are fake."""

import os
import re

import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.config.health import Health, Usage
from tenure.schemas.events import GpusBusy
from tenure.schemas.jobs import Ending
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.discovery.machine import find_cores
from tenure.services.agent.discovery.nvidia import find_nvidia
from tenure.services.agent.usage import sampler
from tests.support.agent.fake_driver import FakeDriver
from tests.support.agent.machines import GIB, host_with
from tests.support.agent.rig import alive, python
from tests.support.waiting import until

WAITS = "echo pid $$; exec sleep 1000"
# Three detached workers each stay under the limit, and together pass it.
GROWS = """
import os, time
os.write(1, b"pid %d\\n" % os.getpid())
while not os.path.exists("grow"): time.sleep(0.02)
for _ in range(3):
    if not os.fork():
        os.setsid()
        if not os.fork():
            kept = b"x" * 40 * 2**20
            time.sleep(1000)
        os._exit(0)
time.sleep(1000)
"""
FORKS_WORKERS = """
import os, time
kept = b"x" * 60 * 2**20
for _ in range(4):
    if not os.fork(): break
os.write(1, b"pid %d\\n" % os.getpid())
time.sleep(1000)
"""


@pytest.fixture
async def sharing(idle_rig, monkeypatch):
    """Two jobs each hold a quarter of GPU 1."""
    driver, rig = FakeDriver(monkeypatch), idle_rig
    monkeypatch.setattr(sampler, "GPU_MEMORY_POLL_SECONDS", 0.02)
    spec, machine = host_with(find_nvidia())
    rig.change(usage=Usage(interval=20), health=Health(min_free_disk_mib=0))
    await rig.start(spec, machine=machine)
    jobs = [
        rig.place("(sleep 1000 & echo pid $!); " + WAITS, gpus=(1,), gpu_part=250) for _ in "ab"
    ]
    return rig, driver.gpus[1], [await rig.pids(job, 2) for job in jobs]


def last_samples(rig):
    parts = (part for sample in rig.samples for part in sample.runs)
    return {part.job: (*part.loads, part.gpu_memory_bytes, part.gpu_part) for part in parts}


async def test_a_tree_over_its_memory_fails_with_the_agent_away_and_shared_pages_count_once(rig):
    forks = rig.place(python(FORKS_WORKERS), memory_mib=100)
    workers = await rig.pids(forks, 2)
    grows = rig.place(python(GROWS), memory_mib=100)
    (pid,) = await rig.pids(grows)
    await rig.stop()
    (rig.work / "grow").touch()
    await until(lambda: not alive(pid), "the watchdog")
    await rig.start()
    exit = await rig.exit_of(grows)
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, 137)
    assert re.match(r"it used 1\d\d MiB of memory, over its 100 MiB", exit.detail)
    assert exit.out_of_memory
    assert exit.detail in rig.output(grows) and all(map(alive, workers))


async def test_runs_get_different_cores_even_from_a_restarted_agent(idle_rig):
    rig, allowed = idle_rig, os.sched_getaffinity(0)
    spec, machine = host_with(Accelerators(), cores=find_cores(allowed))
    await rig.start(spec, machine=machine)
    pids = await rig.pids(rig.place(WAITS, millicpus=1000))
    await rig.stop()
    await rig.start(spec, machine=machine)
    pids += await rig.pids(rig.place(WAITS, millicpus=1000))
    one, other = map(os.sched_getaffinity, pids)
    assert (len(one), len(other), len(one | other)) == (1, 1, min(2, len(allowed)))


async def test_a_job_inherits_no_variable_of_its_submitters_devices(rig):
    theirs = dict.fromkeys(("HIP_VISIBLE_DEVICES", "TENURE_FPGA_IDS", "TENURE_GPU_PART"), "stale")
    job = rig.place(["/usr/bin/env"], environment=theirs | {"MINE": "kept"})
    await rig.exit_of(job)
    assert "MINE=kept" in rig.output(job) and "stale" not in rig.output(job)


async def test_a_run_over_its_gpu_memory_fails_and_its_neighbour_lives(sharing):
    rig, gpu, (greedy, modest) = sharing
    gpu.tenants = dict.fromkeys(greedy, (0, 11 * GIB)) | {modest[0]: (0, 20 * GIB)}
    exit = await rig.exit_of(1)
    assert (exit.ending, exit.exit_code) == (Ending.EXITED, 137)
    assert exit.detail.startswith("it used 22,528 MiB of GPU 1's memory, over its 20,480 MiB")
    assert not exit.out_of_memory
    await rig.idles()
    rig.order(2, Order.STOP)
    assert (await rig.exit_of(2)).ending is Ending.STOPPED
    # The driver still shows their memory, which is now no run's.
    await until(lambda: GpusBusy("h-1", (1,), "43,008 MiB") in rig.reports, "the GPU to be avoided")


async def test_each_share_is_sampled_by_its_own_processes(sharing):
    rig, gpu, (busy, quiet) = sharing
    gpu.tenants = {busy[0]: (20, GIB), quiet[0]: (0, 2 * GIB), os.getpid(): (50, 40 * GIB)}
    await until(lambda: last_samples(rig) == {1: (80, GIB, 250), 2: (0, 2 * GIB, 250)})
    gpu.reports_tenants_loads, gpu.tenants = False, {busy[0]: (20, GIB), os.getpid(): (0, GIB)}
    await until(lambda: last_samples(rig) == {1: (None, GIB, 250), 2: (None, None, 250)})
    assert rig.reports == []
