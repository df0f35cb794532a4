"""The built-in check of NVIDIA's GPUs: XID events, memory errors, and GPUs or links that are gone.

A machine that has never had a GPU passes. The result is never "dead", so runs on the other GPUs
keep their protection.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import c_void_p, cast
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pynvml

from tenure.schemas.config.health import Health
from tenure.schemas.system.disk import atomic_write
from tenure.schemas.units import format_duration, seconds
from tenure.schemas.wording import plural
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery.accelerators import Accelerators
from tenure.services.agent.discovery.nvidia import Handle, find_nvidia
from tenure.services.agent.health.results import WELL, CheckResult, degraded

CLOSE_TIMEOUT_SECONDS = 10
MAX_EVENTS_PER_READ = 1000
# Any other error only means that a GPU or driver cannot answer, as when it has no ECC or NVLink.
FATAL_ERRORS = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
}
# This XID says that a GPU's recovery action has changed. Unlike the event, the action can be read
# at any time, and is cleared when the GPU has recovered.
RECOVERY_XID = 154
RECOVERY_ACTIONS = {
    pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET: "a reset",
    pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT: "a reboot",
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P: "its peer-to-peer traffic to stop",
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET: "a drain and a reset",
}
# By NVIDIA's Xid catalog, these mean that the GPU is at fault. The others are an application's own
# faults, such as 13, 31 and 43, or need nothing done. About half of the NVLink errors 144 to 150
# are harmless, and an event does not say which kind it was. So those are left to the recovery
# action, and to the check for links that are down.
DEGRADING_XIDS = {
    **dict.fromkeys((46, 62, 109, 110, 136, 140, 143, 155, 156, 158), "it needs a reset"),
    **dict.fromkeys((119, 120), "a GSP error"),
    48: "a double-bit ECC error",
    64: "a row remapping failed",
    74: "an NVLink error",
    79: "it fell off the bus",
    95: "an uncontained memory error",
    151: "the machine needs a restart",
    RECOVERY_XID: "it needs recovery",
}

LinksByUuid = dict[str, frozenset[int]]

logger = logging.getLogger(__name__)


class GpuHealth(NamedTuple):
    number: int
    uuid: str
    uncorrected_errors: int  # since its last reset
    remap_is_pending: bool
    remap_has_failed: bool
    links_up: frozenset[int]
    recovery_action: int | None  # It is 0 if none is needed, and None if the driver cannot say.


class DriverHealth(NamedTuple):
    gpus: tuple[GpuHealth, ...] = ()
    gpu_errors: tuple[str, ...] = ()  # one for each GPU that does not answer
    driver_error: str = ""


class GpuCheck:
    """It updates `accelerators`, and calls `on_new_gpus`, when a GPU answers that was not there."""

    def __init__(
        self, inventory: Path, on_new_gpus: Callable[[], None], accelerators: Accelerators
    ) -> None:
        self.accelerators = accelerators
        self._on_new_gpus = on_new_gpus
        self._nvml = NvmlHealthReader()
        self._inventory = GpuInventory(inventory)
        self._caller = BlockingCaller()
        # The driver gives each event once, so they are kept here in order, as (GPU, XID).
        self._xids: dict[tuple[int | None, int], None] = {}

    async def check(self, health: Health) -> CheckResult:
        timeout, before = health.check_timeout, self.accelerators
        try:
            faults = await self._caller.call(partial(self._find_faults, health), seconds(timeout))
        except TimeoutError:
            return degraded(f"NVIDIA's driver did not answer in {format_duration(timeout)}")
        if self.accelerators != before:
            self._on_new_gpus()
        return degraded("; ".join(faults)) if faults else WELL

    async def close_driver(self, health: Health) -> None:
        """Closes NVML until the next check, since a GPU that is open cannot be reset."""
        with suppress(TimeoutError):
            timeout = min(CLOSE_TIMEOUT_SECONDS, seconds(health.check_timeout))
            await self._caller.call(self._nvml.close, timeout)

    def forget_xids(self) -> None:
        self._xids = {}

    def _find_faults(self, health: Health) -> list[str]:
        for number, xid in self._nvml.new_xids():
            if _degrades(xid, health):
                self._xids[number, xid] = None
        driver = self._nvml.read()
        if not self.accelerators.uuids.issuperset(gpu.uuid for gpu in driver.gpus):
            self.accelerators = max(find_nvidia(), self.accelerators, key=lambda a: len(a.uuids))
        for gpu in driver.gpus:
            if gpu.recovery_action is not None:  # The action is newer than any event about it.
                self._xids.pop((gpu.number, RECOVERY_XID), None)
        return [
            *(_describe_xid(number, xid) for number, xid in self._xids if _degrades(xid, health)),
            *driver.gpu_errors,
            *(_recovery_faults(driver) if _degrades(RECOVERY_XID, health) else ()),
            *(fault for gpu in driver.gpus for fault in _memory_faults(gpu)),
            *self._inventory.losses(driver),
        ]


def _degrades(xid: int, health: Health) -> bool:
    is_listed = xid in DEGRADING_XIDS or xid in health.degrading_xids
    return is_listed and xid not in health.ignored_xids


def _describe_xid(gpu: int | None, xid: int) -> str:
    meaning = f" ({DEGRADING_XIDS[xid]})" if xid in DEGRADING_XIDS else ""
    return f"{'a GPU' if gpu is None else f'GPU {gpu}'} had XID {xid}{meaning}"


def _recovery_faults(driver: DriverHealth) -> Iterator[str]:
    for gpu in driver.gpus:
        if action := gpu.recovery_action:
            need = RECOVERY_ACTIONS.get(action, f"recovery action {action}")
            yield f"the driver says that GPU {gpu.number} needs {need}"


def _memory_faults(gpu: GpuHealth) -> Iterator[str]:
    if gpu.remap_has_failed:
        yield f"GPU {gpu.number} failed to remap a row of memory, and may need replacing"
    elif gpu.remap_is_pending:
        yield f"GPU {gpu.number} needs a reset to remap faulty memory"
    if gpu.uncorrected_errors:
        yield f"GPU {gpu.number} has {plural(gpu.uncorrected_errors, 'uncorrected ECC error')}"


class NvmlHealthReader:
    """Keeps NVML open between reads, as it must to get XID events. Any call here may hang."""

    def __init__(self) -> None:
        self._is_open = False
        self._events: Any = None
        self._subscribed: dict[int | None, int] = {}  # GPUs' indices, by their handles' addresses

    def read(self) -> DriverHealth:
        try:
            if not self._is_open:
                pynvml.nvmlInit()
                self._is_open = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self.close()
            return DriverHealth(driver_error=str(error))
        gpus, errors = [], []
        for index in range(count):
            try:
                gpus.append(self._read_gpu(index))
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # That is normal in a container.
                    errors.append(f"GPU {index} does not answer: {error}")
        return DriverHealth(tuple(gpus), tuple(errors))

    def new_xids(self) -> Iterator[tuple[int | None, int]]:
        """Yields each new event's GPU, if that is known, and its XID."""
        with suppress(pynvml.NVMLError):  # The wait times out once there are no more.
            for _ in range(MAX_EVENTS_PER_READ if self._subscribed else 0):
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                yield self._subscribed.get(_address(event.device)), event.eventData

    def close(self) -> None:
        if self._events is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._events)
        if self._is_open:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
        self._is_open, self._events, self._subscribed = False, None, {}

    def _read_gpu(self, index: int) -> GpuHealth:
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(gpu)
        if _address(gpu) not in self._subscribed:
            _if_supported(self._subscribe, gpu, index)
        counter = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        errors = _if_supported(pynvml.nvmlDeviceGetTotalEccErrors, gpu, *counter) or 0
        if rows := _if_supported(pynvml.nvmlDeviceGetRemappedRows, gpu):
            _, _, pending, failed = rows
        else:  # Before Ampere, a GPU retires pages and does not remap rows.
            pending = _if_supported(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, gpu)
            failed = False
        links = range(pynvml.NVML_NVLINK_MAX_LINKS)
        up = frozenset(n for n in links if _if_supported(pynvml.nvmlDeviceGetNvLinkState, gpu, n))
        action = _if_supported(_recovery_action, gpu)
        return GpuHealth(index, uuid, errors, bool(pending), bool(failed), up, action)

    def _subscribe(self, gpu: Handle, index: int) -> None:
        if self._events is None:
            self._events = pynvml.nvmlEventSetCreate()
        pynvml.nvmlDeviceRegisterEvents(gpu, pynvml.nvmlEventTypeXidCriticalError, self._events)
        self._subscribed[_address(gpu)] = index


def _recovery_action(gpu: Handle) -> int:
    (field,) = pynvml.nvmlDeviceGetFieldValues(gpu, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if field.nvmlReturn != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(field.nvmlReturn)
    return int(field.value.uiVal)


def _if_supported(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in FATAL_ERRORS:
            raise
        return None


def _address(gpu: Handle) -> int | None:
    return cast(gpu, c_void_p).value


class GpuInventory:
    """Keeps the GPUs and NVLinks that a host has had in a file, so a reboot cannot hide a loss."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known: LinksByUuid | None = None
        self._saved: LinksByUuid = {}

    def losses(self, driver: DriverHealth) -> list[str]:
        """Records what is new, and describes what is missing. It blocks."""
        if self._known is None:
            self._known = self._saved = self._load()
        known = self._known
        found = {gpu.uuid: gpu.links_up.union(known.get(gpu.uuid, ())) for gpu in driver.gpus}
        if len(found) >= len(known):  # GPUs are compared by count, so that one can be replaced.
            self._known = found
            self._save(found)
        losses = [*_missing_gpus(known, driver), *_links_down(known, driver)]
        return losses and [*losses, f"if that is meant, delete {self._file} and restart the agent"]

    def _load(self) -> LinksByUuid:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=LinksByUuid)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, msgspec.DecodeError) as error:
            logger.warning("cannot read %s, so it is rebuilt from the GPUs: %s", self._file, error)
            return {}

    def _save(self, known: LinksByUuid) -> None:
        if known != self._saved:
            with suppress(OSError):  # The disk has a check of its own, and this is tried again.
                with atomic_write(self._file) as file:
                    file.write(msgspec.json.encode(known, order="sorted"))
                self._saved = known


def _missing_gpus(known: LinksByUuid, driver: DriverHealth) -> Iterator[str]:
    if (count := len(known) - len(driver.gpus)) > 0:
        missing = sorted(known.keys() - {gpu.uuid for gpu in driver.gpus})
        which = driver.driver_error or missing[0] + (" and others" if missing[1:] else "")
        yield f"{count} of {plural(len(known), 'GPU')} vanished ({which})"


def _links_down(known: LinksByUuid, driver: DriverHealth) -> Iterator[str]:
    for gpu in driver.gpus:
        if down := sorted(known.get(gpu.uuid, frozenset()) - gpu.links_up):
            yield f"GPU {gpu.number} has NVLink {' '.join(map(str, down))} down"
