"""The kernel's own enforcement. It needs root and cgroup v2, so it runs only when it is named."""

import os
from pathlib import Path

import pytest

from tenure.schemas.assignment import Order
from tenure.schemas.config.health import Health
from tenure.services.agent.discovery.accelerators import Accelerators, Gpu
from tenure.services.agent.discovery.machine import find_cores
from tenure.services.agent.linux.cgroups import TREE, find_cgroups
from tests.support.agent.machines import host_with
from tests.support.agent.rig import alive

WAITS = "echo pid $$; exec sleep 1000"


@pytest.fixture
async def rig(idle_rig):
    """Two harmless devices stand in for GPUs, one on the first NUMA node and one on the last."""
    cgroups = find_cgroups()
    cores = find_cores(os.sched_getaffinity(0))
    gpus = Gpu("", "a", 0, "/dev/full", cores[0].node), Gpu("", "b", 0, "/dev/zero", cores[-1].node)
    spec, machine = host_with(Accelerators(gpus=gpus), cores=cores, cgroups=cgroups)
    assert machine.isolation == "cgroup v2 (CPU, cores, memory, devices)"
    before = set(cgroups.folder.glob("*/"))
    idle_rig.change(health=Health(min_free_disk_mib=0), heartbeat_every=1000)
    await idle_rig.start(spec, machine=machine)
    idle_rig.cores = cores
    yield idle_rig
    assert set(cgroups.folder.glob("*/")) == before, "a run has left its cgroup behind"


async def test_a_run_opens_only_its_own_gpu(rig):
    script = "for each in full zero null; do true </dev/$each && echo $each; done 2>&-"
    job = rig.place(script + "; echo $CUDA_VISIBLE_DEVICES", gpus=(1,))
    await rig.exit_of(job)
    assert rig.output(job).split() == ["zero", "null", "0"]


async def test_a_run_has_the_cpu_and_the_memory_of_its_gpus_node(rig):
    job = rig.place(WAITS, gpus=(1,), millicpus=500)
    (pid,) = await rig.pids(job)
    near = [core for core in rig.cores if core.node == rig.cores[-1].node]
    os.sched_setaffinity(pid, os.sched_getaffinity(0))  # The cgroup still holds it.
    assert os.sched_getaffinity(pid) == {near[0].number}
    assert f"prefer:{near[0].node}" in Path(f"/proc/{pid}/numa_maps").read_text()
    cgroup = Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")
    assert (TREE / cgroup / "cpu.max").read_text() == "50000 100000\n"
    rig.order(job, Order.STOP)
    await rig.exit_of(job)


async def test_a_run_out_of_memory_dies_whole_with_that_reason_and_its_neighbour_lives(rig):
    (neighbour,) = await rig.pids(rig.place(WAITS, memory_mib=32))
    job = rig.place("head -c 200M /dev/zero | tail; sleep 1000", gpus=(1,), memory_mib=32)
    exit = await rig.exit_of(job)
    assert (exit.ending, exit.exit_code) == ("exited", 137) and alive(neighbour)
    assert exit.detail.startswith("it ran out of its 32 MiB of memory") and exit.out_of_memory
    rig.order(1, Order.STOP)
    await rig.exit_of(1)
