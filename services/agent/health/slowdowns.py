"""The built-in checks for a host that works, but slowly: throttled GPUs, and links that fell back.

All of these signs also appear on healthy hosts. So a link is compared with the best that it has
been on this host, and not with its maker's figure, and only a fault that lasts counts.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import msgspec
import pynvml

from tenure.schemas.config.health import Health
from tenure.schemas.system.disk import atomic_write
from tenure.schemas.units import seconds
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery.nvidia import Handle, if_known, nvml_session
from tenure.services.agent.health.results import WELL, CheckResult, degraded
from tenure.services.agent.linux.kernel_files import SYS, read_text
from tenure.services.agent.supervisor.run_folder import boot_id

LASTING_SECONDS = 4 * 60  # This outlasts a burst of heat, and a port's coming up after a boot.

# The hardware at least halves the clocks for these. The driver's own gentler steps, for a power cap
# or a temperature target, are normal under load.
HARDWARE_SLOWDOWNS = {
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "it is too hot",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "the power supply asks for that",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "it is too hot, or draws too much power",
}
# An idle GPU slows and narrows its link to save power, so only a busy one's link can be judged.
BUSY_PERCENT = 50
BUSY_STATES = (pynvml.NVML_PSTATE_0, pynvml.NVML_PSTATE_1, pynvml.NVML_PSTATE_2)

Faults = Mapping[str, str | None]  # by subject, with None for one that cannot be judged just now
Speeds = dict[str, float]


class _Sighting(NamedTuple):
    fault: str
    age: float  # the seconds for which it has been seen, up to `LASTING_SECONDS`
    boot: str  # in which it was last seen


class LastingFaults:
    """Looks for faults, and reports each that it has seen for `LASTING_SECONDS`, until it is gone.

    Time in which a subject cannot be judged counts neither way. So a host that is drained for a
    slow link does not look well just because it has become idle.

    Faults that have lasted are kept beside `file`, and count at once after a restart. A reboot may
    have mended one, so then it must be seen again. A port that is still coming up is seen as down,
    which is harmless: a host that has just booted has `check_timeout` to get well.
    """

    def __init__(self, look: Callable[[], Faults], file: Path) -> None:
        self._look = look
        self._file = file.with_suffix(".faults")
        self._caller = BlockingCaller()
        self._last: Faults = {}
        self._looked_at = 0.0
        self._seen: dict[str, _Sighting] | None = None  # by subject

    async def result(self, health: Health, is_ignored: bool) -> CheckResult:
        # The checks of the GPUs and of the disk report a driver or a disk that fails or hangs.
        with suppress(TimeoutError, pynvml.NVMLError):
            update = partial(self._update, is_ignored)
            if lasting := await self._caller.call(update, seconds(health.check_timeout)):
                return degraded("; ".join(lasting))
        return WELL

    def _update(self, is_ignored: bool) -> list[str]:
        last, self._last = self._last, {}  # If this look fails, the time around it does not count.
        self._last = faults = {} if is_ignored else self._look()
        before, self._looked_at = self._looked_at, monotonic()
        kept, boot = self._read(), boot_id()
        known = kept if self._seen is None else self._seen
        self._seen = seen = {subject: known[subject] for subject in known if subject in faults}
        for subject, fault in faults.items():
            if fault:
                more = self._looked_at - before if last.get(subject) else 0
                age = seen[subject].age + more if subject in seen else 0
                seen[subject] = _Sighting(fault, min(age, LASTING_SECONDS), boot)
        lasting = {subject: each for subject, each in seen.items() if each.age >= LASTING_SECONDS}
        if lasting != kept:
            with suppress(OSError), atomic_write(self._file) as file:  # The next look tries again.
                file.write(msgspec.json.encode(lasting))
        return [each.fault for each in lasting.values() if each.boot == boot]

    def _read(self) -> dict[str, _Sighting]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=dict[str, _Sighting])
        except (OSError, ValueError):  # Each fault then has to last again.
            return {}


class ThrottleCheck:
    def __init__(self, file: Path) -> None:
        self._faults = LastingFaults(self._look, file)

    async def check(self, health: Health) -> CheckResult:
        return await self._faults.result(health, "throttling" in health.ignored_faults)

    def _look(self) -> Faults:
        faults = {}
        with nvml_session():
            for index, gpu in _gpus():
                # Drivers before 535 have only this older name, and later ones keep it.
                active = if_known(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, gpu) or 0
                if causes := [why for bit, why in HARDWARE_SLOWDOWNS.items() if active & bit]:
                    faults[str(index)] = f"GPU {index} has cut its clocks, since {causes[0]}"
        return faults


class PcieCheck:
    def __init__(self, file: Path) -> None:
        self._best = BestSpeeds(file)
        self._faults = LastingFaults(self._look, file)

    async def check(self, health: Health) -> CheckResult:
        return await self._faults.result(health, "pcie" in health.ignored_faults)

    def _look(self) -> Faults:
        faults: dict[str, str | None] = {}
        best = self._best.read()
        with nvml_session():
            for index, gpu in _gpus():
                with suppress(pynvml.NVMLError):  # It cannot say, as in MIG mode.
                    faults |= self._judge(index, gpu, best)
        self._best.write(best)
        return faults

    def _judge(self, index: int, gpu: Handle, best: Speeds) -> Faults:
        """It also adds to `best`, in which a GPU that is moved or replaced starts afresh."""
        slot = f"{pynvml.nvmlDeviceGetUUID(gpu)} {pynvml.nvmlDeviceGetPciInfo(gpu).busId}"
        state = pynvml.nvmlDeviceGetPerformanceState(gpu)
        link = {
            "x": pynvml.nvmlDeviceGetCurrPcieLinkWidth(gpu),
            "Gen": pynvml.nvmlDeviceGetCurrPcieLinkGeneration(gpu),
        }
        is_steady = state in BUSY_STATES and state == pynvml.nvmlDeviceGetPerformanceState(gpu)
        if not is_steady:  # A fault stays meanwhile, unless its record has been deleted.
            is_recorded = any(key.startswith(slot) for key in best)
            return {f"{slot} {measure}": None for measure in link if is_recorded}
        faults = {}
        for measure, now in link.items():
            key = f"{slot} P{state} {measure}"  # Each state may have a link speed of its own.
            most = best[key] = max(best.get(key, now), now)
            if now < most:
                fault = f"GPU {index}'s PCIe link fell from {measure}{most:g} to {measure}{now}"
                is_busy = pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu >= BUSY_PERCENT
                faults[f"{slot} {measure}"] = self._best.remedied(fault) if is_busy else None
        return faults


class InfinibandCheck:
    """A port that has never been up is unused. One with no subnet manager is no fault of a host."""

    def __init__(self, file: Path, sys: Path = SYS) -> None:
        self._sys = sys
        self._best = BestSpeeds(file)
        self._faults = LastingFaults(self._look, file)

    async def check(self, health: Health) -> CheckResult:
        return await self._faults.result(health, "infiniband" in health.ignored_faults)

    def _look(self) -> Faults:
        best, rates = self._best.read(), dict(self._ports_up())
        if len(rates) >= len(best):  # Ports are compared by count, since their names can change.
            best = {port: max(rate, best.get(port, rate)) for port, rate in rates.items()}
            self._best.write(best)
        return {
            port: self._best.remedied(
                f"InfiniBand {port} fell from {most:g} to {rates[port]:g} Gb/s"
                if port in rates
                else f"InfiniBand {port} is down"
            )
            for port, most in best.items()
            if rates.get(port, 0) < most
        }

    def _ports_up(self) -> Iterator[tuple[str, float]]:
        for port in sorted(self._sys.glob("class/infiniband/*/ports/*")):
            adapter = port.parents[1]
            is_virtual = (adapter / "device/physfn").exists()  # These come and go with guests.
            is_up = read_text(port / "phys_state").endswith("LinkUp")
            if is_up and not is_virtual and read_text(port / "link_layer") == "InfiniBand":
                rate = read_text(port / "rate").partition(" ")[0]  # as in `400 Gb/sec (4X NDR)`
                yield f"{adapter.name} port {port.name}", float(rate or 0)


class BestSpeeds:
    """Keeps the best that each link has been in a file, so that a reboot cannot hide a loss."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def read(self) -> Speeds:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=Speeds)
        except (OSError, ValueError):  # It is made again from the links as they are.
            return {}

    def write(self, speeds: Speeds) -> None:
        if speeds != self.read():
            with suppress(OSError), atomic_write(self._file) as file:  # The next look tries again.
                file.write(msgspec.json.encode(speeds, order="sorted"))

    def remedied(self, fault: str) -> str:
        return f"{fault} (if that is meant, delete {self._file})"


def _gpus() -> Iterator[tuple[int, Handle]]:
    for index in range(pynvml.nvmlDeviceGetCount()):
        if (gpu := if_known(pynvml.nvmlDeviceGetHandleByIndex, index)) is not None:
            yield index, gpu
