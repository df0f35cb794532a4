"""The installed pynvml over a fake of NVIDIA's library, and made-up copies of /sys."""

import os

import pynvml
import pytest

from tenure.schemas.hosts import NVLINK, Device, HostSpec, host_faults
from tenure.services.agent.discovery.accelerators import Gpu, MigSlice
from tenure.services.agent.discovery.amd import find_amd
from tenure.services.agent.discovery.machine import (
    Core,
    address_towards,
    discover_machine,
    find_cores,
    find_memory,
)
from tenure.services.agent.discovery.nvidia import find_nvidia
from tenure.services.agent.usage.probe import AmdProbe, GpuProcess, GpuReading, NvmlProbe
from tests.support.agent.fake_driver import SWITCH, FakeDriver
from tests.support.agent.machines import GIB, write_amd_gpus, write_files


@pytest.fixture
def driver(monkeypatch):
    return FakeDriver(monkeypatch, gpus=4)


async def offered(**declared):
    spec, _ = await discover_machine(
        HostSpec("node-7", 0, 0, **declared), "http://127.0.0.1:1", None
    )
    assert list(host_faults(spec)) == []
    return spec


async def test_a_host_offers_the_same_each_time_and_the_least_of_its_gpus_memories(driver):
    driver.gpus[2].memory_bytes = 40 * GIB
    spec = await offered()
    assert (spec.gpus, spec.gpu_model, spec.gpu_memory_mib, spec.links) == (4, "H100", 40960, ())
    assert (spec.cpus, spec.address) == (len(os.sched_getaffinity(0)), "127.0.0.1")
    assert spec.memory_mib > 0 and spec.isolation == "affinity, watchdog"
    assert await offered() == spec and driver.opened == 0


@pytest.mark.parametrize(
    ("error", "warns"),
    [(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, False), (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, True)],
)
def test_with_no_driver_there_are_no_gpus(driver, caplog, error, warns):
    driver.init_error = error
    assert find_nvidia().gpus == ()
    assert ("no GPU is offered" in caplog.text) == warns


@pytest.mark.parametrize(
    ("error", "indices_match"),
    [(pynvml.NVML_ERROR_GPU_IS_LOST, False), (pynvml.NVML_ERROR_NO_PERMISSION, True)],
)
def test_a_gpu_that_cannot_be_opened_is_left_out(driver, caplog, error, indices_match):
    driver.gpus[1].error = error
    found = find_nvidia()
    assert found.gpus[1] == Gpu("H100", "GPU-2", 81920, "/dev/nvidia1", 0)
    assert (len(found.gpus), found.indices_match) == (3, indices_match)
    assert "GPU 1 is not offered" in caplog.text


def test_links_count_the_nvlinks_that_are_up_and_then_nearness_on_pcie(driver):
    for gpu, peer, node in zip(driver.gpus, (1, 0, 3, 2), (0, 0, 0, 1), strict=True):
        gpu.far_ends, gpu.node = [peer] * 3, node
    two = 2 * NVLINK  # The third link is down.
    rows = (0, two + 3, 3, 0), (two + 3, 0, 3, 0), (3, 3, 0, two), (0, 0, two, 0)
    assert find_nvidia().links == rows


def test_behind_a_switch_a_pair_has_the_links_of_the_poorer(driver):
    for gpu in driver.gpus:
        gpu.far_ends = [SWITCH] * 3
    assert find_nvidia().links == ()
    driver.gpus[3].links = [1, 0, 0]
    assert find_nvidia().links[0] == (0, 2 * NVLINK + 3, 2 * NVLINK + 3, NVLINK + 3)


async def test_a_gpu_in_mig_mode_is_offered_only_as_its_slices(driver, tmp_path):
    driver.gpus[1].slices = ["3g.40gb", None, "1g.10gb+me"]
    spec = await offered(devices=(fpga := Device("fpga", "0"),))
    assert spec.gpus == len(NvmlProbe().read(())) == 3
    slices = Device("mig-3g.40gb", "MIG-1-0"), Device("mig-1g.10gb-me", "MIG-1-2")
    assert spec.devices == (*slices, fpga)

    minors = "config 1\ngpu2/gi1/access 282\ngpu2/gi1/ci0/access 283\ngpu1/gi1/access 147"
    write_files(tmp_path, {"driver/nvidia-caps/mig-minors": minors})
    paths = "/dev/nvidia2", "/dev/nvidia-caps/nvidia-cap282", "/dev/nvidia-caps/nvidia-cap283"
    assert find_nvidia(tmp_path).slices[0] == MigSlice("mig-3g.40gb", "MIG-1-0", paths, 0)


def test_amds_gpus_are_found_in_order_with_their_links_and_their_use(tmp_path):
    write_amd_gpus(tmp_path, links=[[10], [9], []])
    found = find_amd(tmp_path)
    assert found.gpus[1] == Gpu("MI300X", "GPU-0000000000000100", 196608, "/dev/dri/renderD136", 0)
    assert (found.vendor, found.links[0]) == ("amd", (0, NVLINK + 1, 0))
    write_files(tmp_path / "class/kfd/kfd/proc", {"77/vram_4001": 5, "78/vram_4001": 0})
    assert AmdProbe(tmp_path).read({1})[1:] == [
        GpuReading(10, GIB, (GpuProcess(77, None, 5),)),
        GpuReading(20, GIB),
    ]


def test_cores_are_listed_by_node_with_the_threads_of_one_together(tmp_path):
    system = tmp_path / "devices/system"
    write_files(system, {"node/node0/cpulist": "0-1,4-5", "node/node1/cpulist": "2-3,6-7"})
    siblings = {f"cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
    write_files(system / "cpu", siblings)
    cores = find_cores({0, 1, 2, 4, 6}, tmp_path)
    assert cores == (Core(0, 0, 0), Core(4, 0, 1), Core(1, 0, 2), Core(2, 1, 0), Core(6, 1, 1))
    assert find_cores({3}, tmp_path / "absent") == (Core(3, 0, 0),)


def test_in_a_container_the_memory_is_the_containers_less_a_reserve(tmp_path):
    limits = {"fs/cgroup/pod/memory.max": GIB, "fs/cgroup/pod/agent/memory.max": "max"}
    write_files(tmp_path, limits | {"self/cgroup": "0::/pod/agent"})
    assert find_memory(tmp_path, tmp_path) == 768


def test_an_api_on_loopback_gives_an_address_on_loopback():
    assert address_towards("http://localhost:1") == "127.0.0.1"
