"""What a new process finds of the driver and the fabric."""

import ctypes
from types import SimpleNamespace

import pynvml
import pytest

from tenure.schemas.config.health import Health
from tenure.services.agent.discovery.accelerators import AMD, Accelerators, Gpu
from tenure.services.agent.health import fabric_probe
from tenure.services.agent.health.checks import FabricCheck
from tenure.services.agent.health.results import WELL
from tests.support.agent.fake_driver import FILE_VARIABLE, DriverFile
from tests.support.agent.rig import HOST

GPUS = (Gpu("H100", "GPU-0"),)
UP = {"fabric": (pynvml.NVML_GPU_FABRIC_STATE_COMPLETED, pynvml.NVML_SUCCESS)}


@pytest.fixture
def new_driver(driver, tmp_path, monkeypatch):
    """The driver that new processes see. The one that the agent has loaded stays well."""
    file = DriverFile(tmp_path / "driver.json")
    file.set(UP, UP)
    monkeypatch.setenv(FILE_VARIABLE, file.env[FILE_VARIABLE])
    return file


def check_of(**found):
    return FabricCheck(HOST.name, lambda: Accelerators(**found))


@pytest.mark.parametrize(
    ("state", "status", "words"),
    [
        (pynvml.NVML_GPU_FABRIC_STATE_NOT_STARTED, 0, "not registered yet"),
        (pynvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS, 0, "not registered yet"),
        (pynvml.NVML_GPU_FABRIC_STATE_COMPLETED, pynvml.NVML_ERROR_TIMEOUT, "Timeout"),
    ],
)
async def test_gpus_that_are_not_in_their_fabric_degrade_the_host(new_driver, state, status, words):
    new_driver.set(UP, *[{"fabric": (state, status)}] * 2)
    condition, detail = await check_of(gpus=GPUS).check(Health())
    assert condition == "degraded"
    assert detail.startswith(f"the NVLink fabric is not up for GPU 1 2 ({words}): see")


async def test_gpus_with_no_fabric_are_well(new_driver):
    new_driver.set({}, {"fabric": (pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED, 0)}, UP)
    assert await check_of(gpus=GPUS).check(Health()) == WELL


async def test_a_machine_with_no_nvidia_gpu_needs_no_driver(new_driver):
    new_driver.set(init_error=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert await check_of().check(Health()) == WELL
    assert await check_of(vendor=AMD, gpus=GPUS).check(Health()) == WELL


async def test_an_upgrade_is_found_though_the_agents_own_nvml_still_answers(health_rig, new_driver):
    await health_rig.start(is_real=True)
    new_driver.set(UP, UP, init_error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    assert (await health_rig.next_result()).startswith(
        "degraded: a new process cannot use NVIDIA's driver"
    )


@pytest.mark.parametrize(("code", "is_down"), [(0, False), (100, False), (802, True)])
def test_cuda_is_asked_about_switches_that_nvml_does_not_know(
    driver, monkeypatch, tmp_path, code, is_down
):
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(cuInit=lambda flags: code))
    monkeypatch.setattr(fabric_probe, "SWITCHES", tmp_path)
    assert fabric_probe.find_fault() is None
    (tmp_path / "0000:c4:00.0").mkdir()
    assert ("CUDA error 802" in str(fabric_probe.find_fault())) == is_down
