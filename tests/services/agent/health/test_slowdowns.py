import pynvml
import pytest

from tenure.schemas.config.health import Health, Usage, health_faults
from tenure.services.agent.health import slowdowns
from tenure.services.agent.health.slowdowns import InfinibandCheck, PcieCheck, ThrottleCheck

BUSY = {7: (100, 2**30)}
HOT = pynvml.nvmlClocksThrottleReasonHwThermalSlowdown | pynvml.nvmlClocksThrottleReasonHwSlowdown


@pytest.fixture
def after(monkeypatch):
    """Runs a check once a minute, and returns what it says last."""
    now = [1e6]
    monkeypatch.setattr(slowdowns, "monotonic", lambda: now[0])

    async def run(minutes, check, **settings):
        for _ in range(minutes):
            now[0] += 60
            result = await check.check(Health(**settings))
        assert result.condition == ("degraded" if result.detail else "well")
        return result.detail

    return run


@pytest.mark.parametrize("reason", ["GpuIdle", "SwPowerCap", "SwThermalSlowdown", "SyncBoost"])
async def test_the_drivers_own_limits_on_clocks_are_normal(driver, after, tmp_path, reason):
    driver.gpus[0].clock_reasons = getattr(pynvml, f"nvmlClocksThrottleReason{reason}")
    assert not await after(10, ThrottleCheck(tmp_path / "throttling"))


async def test_a_slowdown_by_the_hardware_counts_only_while_it_lasts(driver, after, tmp_path):
    check = ThrottleCheck(tmp_path / "throttling")
    for reasons in (HOT, 0, HOT):
        driver.gpus[1].clock_reasons = reasons
        assert not await after(4, check)
    assert await after(1, check) == "GPU 1 has cut its clocks, since it is too hot"
    assert not await after(9, check, ignored_faults=("throttling",))


async def test_a_driver_that_fails_is_left_to_the_check_of_the_gpus(driver, after, tmp_path):
    driver.init_error = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    assert not await after(9, ThrottleCheck(tmp_path / "throttling"))
    assert not await after(9, PcieCheck(tmp_path / "pcie"))


@pytest.mark.parametrize(
    ("state", "tenants"),
    [(8, {}), (0, {}), (8, BUSY), (2, BUSY)],
    ids=["asleep", "idle", "waking", "in a slower state"],
)
async def test_a_link_that_slows_to_save_power_is_well(driver, after, tmp_path, state, tenants):
    gpu, check = driver.gpus[0], PcieCheck(tmp_path / "pcie")
    await after(1, check)
    gpu.pcie, gpu.performance_state, gpu.tenants = (1, 8), state, tenants
    assert not await after(10, check)


async def test_a_link_that_was_always_narrow_is_well(driver, after, tmp_path):
    driver.gpus[0].pcie, driver.gpus[0].tenants = (3, 4), BUSY
    assert not await after(10, PcieCheck(tmp_path / "pcie"))


async def test_moments_of_a_slow_link_do_not_add_up_over_idle_hours(driver, after, tmp_path):
    gpu, check = driver.gpus[0], PcieCheck(tmp_path / "pcie")
    await after(1, check)
    gpu.pcie = (1, 16)
    for gpu.tenants in [BUSY, {}] * 8:
        assert not await after(1, check)


@pytest.mark.parametrize(("link", "words"), [((5, 8), "x16 to x8"), ((3, 16), "Gen5 to Gen3")])
async def test_a_link_that_fell_back_stays_a_fault_until_it_is_seen_whole(
    driver, after, tmp_path, link, words
):
    gpu, file = driver.gpus[1], tmp_path / "pcie"
    await after(1, PcieCheck(file))
    gpu.pcie, gpu.tenants, restarted = link, BUSY, PcieCheck(file)
    fault = f"GPU 1's PCIe link fell from {words} (if that is meant, delete {file})"
    assert await after(5, restarted) == fault
    gpu.tenants, gpu.performance_state = {}, 8
    assert await after(5, restarted) == fault
    gpu.pcie, gpu.performance_state = (5, 16), 0
    assert not await after(1, restarted)


async def test_deleting_the_record_ends_the_fault_of_a_gpu_that_has_since_gone_to_sleep(
    driver, after, tmp_path
):
    gpu, file = driver.gpus[1], tmp_path / "pcie"
    await after(1, check := PcieCheck(file))
    gpu.pcie, gpu.tenants = (5, 8), BUSY
    await after(5, check)
    gpu.tenants, gpu.performance_state = {}, 8
    assert await after(1, check)
    file.unlink()
    assert not await after(1, check)


@pytest.fixture
def set_port(tmp_path):
    def write(adapter, state="5: LinkUp", rate="400 Gb/sec (4X NDR)", layer="InfiniBand"):
        (port := tmp_path / "class/infiniband" / adapter / "ports/1").mkdir(0o755, True, True)
        for name, text in (("phys_state", state), ("rate", rate), ("link_layer", layer)):
            (port / name).write_text(f"{text}\n")

    return write


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"state": "2: Polling"}, "InfiniBand mlx5_1 port 1 is down"),
        ({"rate": "2.5 Gb/sec (1X SDR)"}, "InfiniBand mlx5_1 port 1 fell from 400 to 2.5 Gb/s"),
    ],
)
async def test_a_port_that_fails_is_a_fault_until_its_record_is_deleted(
    after, set_port, tmp_path, change, words
):
    file = tmp_path / "infiniband"
    set_port("mlx5_0")
    set_port("mlx5_1")
    assert not await after(1, InfinibandCheck(file, tmp_path))
    set_port("mlx5_1", **change)
    assert not await after(4, restarted := InfinibandCheck(file, tmp_path))
    assert (await after(1, restarted)).startswith(words)
    file.unlink()
    assert not await after(1, restarted)


async def test_unused_virtual_renamed_and_ethernet_ports_are_no_faults(after, set_port, tmp_path):
    check, adapters = InfinibandCheck(tmp_path / "infiniband", tmp_path), "class/infiniband"
    set_port("mlx5_0")
    set_port("unused", state="3: Disabled")
    set_port("ethernet", layer="Ethernet")
    set_port("virtual")
    (tmp_path / adapters / "virtual/device/physfn").mkdir(parents=True)
    await after(1, check)
    set_port("ethernet", state="3: Disabled", layer="Ethernet")
    set_port("virtual", state="3: Disabled")
    (tmp_path / adapters / "mlx5_0").rename(tmp_path / adapters / "ibp24s0")
    assert not await after(10, check)


def test_an_unknown_fault_cannot_be_ignored():
    (fault,) = health_faults(Health(ignored_faults=("PCI",)), Usage())
    assert "throttling, pcie, infiniband" in fault


async def test_a_slowdown_is_numbered_so_that_hosts_can_be_compared(
    driver, health_rig, monkeypatch
):
    monkeypatch.setattr(slowdowns, "LASTING_SECONDS", 0)
    await health_rig.start(is_real=True)
    driver.gpus[0].clock_reasons = HOT
    report = await health_rig.next_report()
    assert "too hot" in report.detail
    assert report.site_checks == (33,)


async def test_a_known_fault_counts_at_once_after_a_reboot_until_it_is_gone(
    after, set_port, tmp_path, monkeypatch
):
    file = tmp_path / "infiniband"
    set_port("mlx5_0")
    await after(1, check := InfinibandCheck(file, tmp_path))
    set_port("mlx5_0", state="2: Polling")
    assert await after(5, check)
    monkeypatch.setattr(slowdowns, "boot_id", lambda: "another")
    assert "is down" in await after(1, rebooted := InfinibandCheck(file, tmp_path))
    set_port("mlx5_0")
    assert not await after(1, rebooted)
    set_port("mlx5_0", state="2: Polling")
    assert not await after(4, InfinibandCheck(file, tmp_path))


async def test_a_reboot_may_have_mended_a_link_that_cannot_be_judged_yet(
    driver, after, tmp_path, monkeypatch
):
    gpu, file = driver.gpus[1], tmp_path / "pcie"
    await after(1, check := PcieCheck(file))
    gpu.pcie, gpu.tenants = (5, 8), BUSY
    await after(5, check)
    gpu.tenants, gpu.performance_state = {}, 8
    assert await after(1, PcieCheck(file))
    monkeypatch.setattr(slowdowns, "boot_id", lambda: "another")
    driver.init_error, no_error = pynvml.NVML_ERROR_DRIVER_NOT_LOADED, driver.init_error
    assert not await after(1, rebooted := PcieCheck(file))
    driver.init_error = no_error
    assert not await after(1, rebooted)
    gpu.tenants, gpu.performance_state = BUSY, 0
    assert await after(1, rebooted)
