import threading
from importlib import import_module
from inspect import getmembers, isclass
from pkgutil import iter_modules
from unittest.mock import AsyncMock

import pynvml
import pytest
from msgspec.structs import replace

from tenure.schemas.config.health import Health
from tenure.services.agent import health as package
from tenure.services.agent.discovery import machine
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.health import repair
from tenure.services.agent.health.checks import SiteCheck
from tenure.services.agent.health.gpu_check import GpuCheck
from tenure.services.agent.health.results import WELL
from tenure.services.agent.health.runner import HealthCheck
from tests.support.agent.fake_driver import FakeGpu
from tests.support.agent.rig import HOST
from tests.support.waiting import until

HEALTH = Health()


@pytest.fixture
def new_check(tmp_path):
    """Makes the check as a restarted agent would, on the same state folder."""
    return lambda: GpuCheck(tmp_path / "gpus", lambda: None, Accelerators())


@pytest.fixture
async def check(driver, new_check):
    check = new_check()
    assert await check.check(HEALTH) == WELL
    return check


async def fault(check, health=HEALTH):
    condition, detail = await check.check(health)
    assert condition == "degraded"
    return detail


@pytest.mark.parametrize(
    "error", [0, pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED]
)
async def test_a_machine_with_no_gpu_or_no_driver_is_well(driver, new_check, error):
    driver.gpus, driver.init_error = [], error
    assert await new_check().check(HEALTH) == WELL


async def test_a_desktop_gpu_and_another_containers_are_well(driver, new_check):
    desktop = FakeGpu("GPU-0", ecc_errors=None, rows=None, links=[None])
    driver.gpus = [desktop, FakeGpu("GPU-1", error=pynvml.NVML_ERROR_NO_PERMISSION)]
    assert await new_check().check(HEALTH) == WELL


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"ecc_errors": 2}, "GPU 1 has 2 uncorrected ECC errors"),
        ({"rows": (0, 1, 1, 0)}, "GPU 1 needs a reset"),
        ({"rows": (0, 8, 1, 1)}, "GPU 1 failed to remap"),
        ({"rows": None, "pages_pending": 1}, "GPU 1 needs a reset"),
        ({"recovery_action": 2}, "the driver says that GPU 1 needs a reboot"),
        ({"recovery_action": 9}, "the driver says that GPU 1 needs recovery action 9"),
        ({"links": [1, 0, 0]}, "GPU 1 has NVLink 1 down"),
        ({"error": 15}, "GPU 1 does not answer: GPU is lost; 1 of 2 GPUs vanished (GPU-1)"),
    ],
)
async def test_a_fault_is_found_by_the_next_agent_too(driver, check, new_check, state, words):
    driver.gpus[1] = FakeGpu("GPU-1", **state)
    assert words in await fault(check)
    assert words in await fault(new_check())
    driver.gpus[1] = FakeGpu("GPU-1", rows=(3, 1, 0, 0))
    assert await check.check(HEALTH) == WELL


async def test_a_driver_that_no_longer_loads_has_lost_its_gpus(driver, check, new_check):
    driver.init_error = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    assert "2 of 2 GPUs vanished (Driver Not Loaded)" in await fault(new_check())


async def test_a_gpu_may_be_replaced_but_its_removal_must_be_accepted(
    driver, check, new_check, tmp_path
):
    driver.gpus[1] = FakeGpu("GPU-new", links=[])
    assert await new_check().check(HEALTH) == WELL
    driver.gpus.pop()
    assert f"(GPU-new); if that is meant, delete {tmp_path}/gpus" in await fault(new_check())
    (tmp_path / "gpus").unlink()
    assert await new_check().check(HEALTH) == WELL


async def test_a_damaged_inventory_is_made_again(driver, new_check, tmp_path):
    (tmp_path / "gpus").write_bytes(b'{"\xff')
    assert await new_check().check(HEALTH) == WELL
    driver.gpus.pop()
    assert "vanished" in await fault(new_check())


async def test_an_xid_is_kept_until_it_is_ignored_or_the_agent_restarts(driver, check, new_check):
    for xid in (13, 31, 43, 45, 63, 94, 999):
        driver.raise_xid(0, xid)
    assert await check.check(HEALTH) == WELL
    driver.raise_xid(1, 79)
    for _ in range(2):
        assert await fault(check) == "GPU 1 had XID 79 (it fell off the bus)"
    assert await new_check().check(HEALTH) == WELL
    driver.raise_xid(0, 63)
    changed = Health(ignored_xids=(79,), degrading_xids=(13, 63))
    assert await fault(check, changed) == "GPU 0 had XID 63"


async def test_the_driver_says_whether_an_nvlink_error_needs_recovery(driver, check):
    driver.gpus[0].recovery_action = 0
    for xid in range(144, 151):
        driver.raise_xid(0, xid)
    assert await check.check(HEALTH) == WELL
    driver.raise_xid(0, 154)
    driver.gpus[0].recovery_action = pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET
    assert await fault(check) == "the driver says that GPU 0 needs a reset"
    assert await check.check(Health(ignored_xids=(154,))) == WELL
    driver.gpus[0].recovery_action = 0
    assert await check.check(HEALTH) == WELL


async def test_xid_154_degrades_a_gpu_whose_recovery_action_cannot_be_read(driver, check):
    driver.raise_xid(1, 154)
    assert await fault(check) == "GPU 1 had XID 154 (it needs recovery)"


async def test_a_hung_driver_is_a_fault_and_takes_one_thread(driver, check):
    driver.awake.clear()
    threads, readings = threading.active_count(), driver.readings
    for _ in range(5):
        assert "did not answer in 0.02s" in await fault(check, Health(check_timeout=20))
    assert threading.active_count() <= threads + 1
    assert driver.readings <= readings + 1
    driver.awake.set()
    assert await check.check(HEALTH) == WELL


async def test_a_machine_whose_driver_hangs_can_still_join(driver, monkeypatch):
    monkeypatch.setattr(machine, "DRIVER_TIMEOUT_SECONDS", 0.02)
    driver.awake.clear()
    assert (await machine.discover_machine(HOST, "http://127.0.0.1", None))[0].gpus == 0
    driver.awake.set()
    await until(lambda: driver.readings and not driver.opened, "the call to end")


async def test_nvml_is_closed_for_a_repair_and_only_one_that_works_clears_an_xid(
    health_rig, driver, monkeypatch
):
    monkeypatch.setattr(repair, "SHUTDOWN_POLL_SECONDS", 0.01)
    health_rig.change(usage=replace(health_rig.assignment.usage, interval=20))
    await health_rig.start(replace(HOST, gpus=2), is_real=True)
    await until((health_rig.host_folder / "gpus").exists, "the first check")
    driver.raise_xid(0, 48)
    assert await health_rig.next_result() == "degraded: GPU 0 had XID 48 (a double-bit ECC error)"
    health_rig.order_repair("false")
    assert "XID 48" in await health_rig.next_result()

    health_rig.order_repair("echo >> repairs; until test -e go; do sleep 0.02; done")
    await health_rig.has_lines("repairs")
    await health_rig.idles()
    assert driver.opened == 0
    (health_rig.work / "go").touch()
    assert await health_rig.next_result() == "well"
    driver.raise_xid(1, 119)
    assert await health_rig.next_result() == "degraded: GPU 1 had XID 119 (a GSP error)"


async def test_gpus_that_come_back_are_offered(health_rig, driver):
    driver.init_error = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    await health_rig.start(replace(HOST, gpus=0), is_real=True)
    driver.init_error = 0
    await until(lambda: health_rig.assignment.joined.gpus == 2, "the host to join again")
    joined = health_rig.assignment.joined
    assert (joined.gpu_model, joined.gpu_memory_mib) == ("H100", 81920)


async def test_a_host_whose_gpus_come_back_offers_what_a_fresh_start_would(health_rig, driver):
    driver.gpus[0].slices = ["1g.10gb"]
    driver.gpus[1].error = pynvml.NVML_ERROR_NO_PERMISSION
    before, _ = await machine.discover_machine(HOST, "http://127.0.0.1", None)
    await health_rig.start(before, is_real=True)
    await until((health_rig.host_folder / "gpus").exists, "the first check")
    await health_rig.idles()
    assert len(health_rig.joins) == 1  # The GPU in MIG mode answers, but has not come back.
    driver.gpus[1].error = 0
    await until(lambda: health_rig.assignment.joined.gpus, "the host to join again")
    fresh, _ = await machine.discover_machine(HOST, "http://127.0.0.1", None)
    assert replace(health_rig.assignment.joined, agent="", suspend_fault="") == fresh


@pytest.mark.parametrize("is_real", [True, False])
async def test_only_a_real_host_checks_its_disk_and_its_gpus(health_rig, driver, is_real):
    health_rig.configure(min_free_disk_mib=10**9, checks=("echo >> checked",))
    await health_rig.start(is_real=is_real)
    if is_real:
        assert "has under 1,000,000,000 MB free" in await health_rig.next_result()
    else:
        await health_rig.has_lines("checked", 5)
        assert (health_rig.health_reports, driver.readings) == ([], 0)


def built_in_checks():
    names = (each.name for each in iter_modules(package.__path__, f"{package.__name__}."))
    kinds = {kind for name in names for _, kind in getmembers(import_module(name), isclass)}
    checks = {kind for kind in kinds if callable(getattr(kind, "check", None))}
    return sorted(checks - {HealthCheck, SiteCheck}, key=repr)


@pytest.mark.parametrize("kind", built_in_checks())
async def test_a_real_host_runs_each_check(health_rig, driver, monkeypatch, kind):
    monkeypatch.setattr(kind, "check", check := AsyncMock(return_value=WELL))
    health_rig.configure(checks=("echo >> checked",))
    await health_rig.start(is_real=True)
    await health_rig.has_lines("checked")  # All checks start together.
    assert check.called, "Add it to `built_in` in monitor.py."
