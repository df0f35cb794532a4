"""The built-in check of a machine's GPUs. With none, and none remembered, it passes.

It never says "dead": runs on the other GPUs keep their protection.
"""

from __future__ import annotations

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
from tenure.services.agent.discovery.nvidia import find_nvidia
from tenure.services.agent.health.results import WELL, CheckResult, degraded

CLOSING_SECONDS = 10


class GpuCheck:
    def __init__(self, inventory: Path, recounted: Callable[[], None], found: Accelerators) -> None:
        self.found = found  # It is found anew when a GPU answers that is not in it.
        self._recounted = recounted
        self._driver = NvmlHealthReader()
        self._inventory = GpuInventory(inventory)
        self._errands = BlockingCaller()
        # An event comes once, so it is kept, by GPU and code. Only in memory: a restart clears it.
        self._latched: dict[tuple[int | None, int], None] = {}

    async def look(self, health: Health) -> CheckResult:
        patience, before = health.check_timeout, self.found
        try:
            faults = await self._errands.do(partial(self._faults, health), seconds(patience))
        except TimeoutError:
            return degraded(f"NVIDIA's driver did not answer in {format_duration(patience)}")
        if self.found != before:
            self._recounted()
        return degraded("; ".join(faults)) if faults else WELL

    async def let_go(self, health: Health) -> None:
        """Close NVML until the next look: a GPU that is open cannot be reset."""
        with suppress(TimeoutError):
            patience = min(CLOSING_SECONDS, seconds(health.check_timeout))
            await self._errands.do(self._driver.close, patience)

    def forget_xids(self) -> None:
        self._latched = {}

    def _faults(self, health: Health) -> list[str]:
        for gpu, xid in self._driver.new_xids():
            if degrades(xid, health):
                self._latched[gpu, xid] = None
        reading = self._driver.read()
        if not self.found.uuids.issuperset(gpu.uuid for gpu in reading.gpus):
            self.found = max(find_nvidia(), self.found, key=lambda each: len(each.uuids))
        for each in reading.gpus:
            if each.recovery_action is not None:  # That is newer than any event about it.
                self._latched.pop((each.number, RECOVERY_XID), None)
        return [
            *(
                f"{'a GPU' if gpu is None else f'GPU {gpu}'} had {describe(xid)}"
                for gpu, xid in self._latched
                if degrades(xid, health)
            ),
            *reading.faults,
            *(
                f"the driver says that GPU {gpu.number} needs {describe_recovery(action)}"
                for gpu in reading.gpus
                if (action := gpu.recovery_action) and degrades(RECOVERY_XID, health)
            ),
            *(fault for gpu in reading.gpus for fault in _memory_faults(gpu)),
            *self._inventory.losses(reading),
        ]


def _memory_faults(gpu: GpuHealth) -> Iterator[str]:
    if gpu.remap_has_failed:
        yield f"GPU {gpu.number} failed to remap a row of memory, and may need replacing"
    elif gpu.remap_is_pending:
        yield f"GPU {gpu.number} needs a reset to remap faulty memory"
    if gpu.uncorrected_errors:
        yield f"GPU {gpu.number} has {plural(gpu.uncorrected_errors, 'uncorrected ECC error')}"


# MERGED: Which of the driver's XID events mean that a GPU is at fault, after NVIDIA's Xid catalog.
# MERGED:
# MERGED: The others are an application's own faults, such as 13, 31 and 43, or need nothing done. About
# MERGED: half of the NVLink errors 144 to 150 are harmless, and an event does not say which it was. So
# MERGED: those are left to the driver's recovery action, and to the check for links that are down.

# It says that the recovery action has changed. Unlike an event, the action can be read at any
# time, and is cleared when the GPU has recovered.
RECOVERY_XID = 154
RECOVERY_ACTIONS = {
    pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET: "a reset",
    pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT: "a reboot",
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P: "its peer-to-peer traffic to stop",
    pynvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET: "a drain and a reset",
}
DEGRADING = {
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


def degrades(xid: int, health: Health) -> bool:
    return xid not in health.ignored_xids and (xid in DEGRADING or xid in health.degrading_xids)


def describe(xid: int) -> str:
    return f"XID {xid} ({DEGRADING[xid]})" if xid in DEGRADING else f"XID {xid}"


def describe_recovery(action: int) -> str:
    return RECOVERY_ACTIONS.get(action, f"recovery action {action}")


# MERGED: Reads the GPUs' health from NVML. Every call here blocks, and on a sick GPU may never return.

MAX_EVENTS_PER_READING = 1000
# Any other error means that this GPU or driver cannot say, as when it has no ECC or no NVLink.
FATAL_ERRORS = {
    pynvml.NVML_ERROR_GPU_IS_LOST,
    pynvml.NVML_ERROR_RESET_REQUIRED,
    pynvml.NVML_ERROR_INSUFFICIENT_POWER,
    pynvml.NVML_ERROR_IRQ_ISSUE,
}


class GpuHealth(NamedTuple):
    number: int
    uuid: str
    model: str
    uncorrected_errors: int  # since its last reset
    remap_is_pending: bool
    remap_has_failed: bool
    links_up: frozenset[int]
    recovery_action: int | None  # 0 if it needs none, and None if the driver cannot say


class DriverHealth(NamedTuple):
    """`faults` are of GPUs that do not answer. `absence` is why the driver itself does not."""

    gpus: tuple[GpuHealth, ...] = ()
    faults: tuple[str, ...] = ()
    absence: str = ""


class NvmlHealthReader:
    """It stays open between readings, since only then does it hear of XID events."""

    def __init__(self) -> None:
        self._is_open = False
        self._events: Any = None
        self._listened_to: dict[int | None, int] = {}  # a GPU's index by its handle's address

    def read(self) -> DriverHealth:
        try:
            if not self._is_open:
                pynvml.nvmlInit()
                self._is_open = True
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            self.close()
            return DriverHealth(absence=str(error))
        gpus, faults = [], []
        for index in range(count):
            try:
                gpus.append(self._read_gpu(index))
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # as in a container
                    faults.append(f"GPU {index} does not answer: {error}")
        return DriverHealth(tuple(gpus), tuple(faults))

    def new_xids(self) -> Iterator[tuple[int | None, int]]:
        """Each event's GPU, if that is known, and its code."""
        with suppress(pynvml.NVMLError):  # Timeout, once there are no more
            for _ in range(MAX_EVENTS_PER_READING if self._listened_to else 0):
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                yield self._listened_to.get(_address(event.device)), event.eventData

    def close(self) -> None:
        if self._events is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._events)
        if self._is_open:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlShutdown()
        self._is_open, self._events, self._listened_to = False, None, {}

    def _read_gpu(self, index: int) -> GpuHealth:
        gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, model = pynvml.nvmlDeviceGetUUID(gpu), pynvml.nvmlDeviceGetName(gpu)
        if _address(gpu) not in self._listened_to:
            _if_known(self._listen, gpu, index)
        counter = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        errors = _if_known(pynvml.nvmlDeviceGetTotalEccErrors, gpu, *counter) or 0
        if rows := _if_known(pynvml.nvmlDeviceGetRemappedRows, gpu):
            _, _, pending, failed = rows
        else:  # Before Ampere, a GPU retires pages.
            pending, failed = _if_known(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, gpu), False
        links = range(pynvml.NVML_NVLINK_MAX_LINKS)
        up = frozenset(n for n in links if _if_known(pynvml.nvmlDeviceGetNvLinkState, gpu, n))
        action = _if_known(_recovery_action, gpu)
        return GpuHealth(index, uuid, model, errors, bool(pending), bool(failed), up, action)

    def _listen(self, gpu: Any, index: int) -> None:
        if self._events is None:
            self._events = pynvml.nvmlEventSetCreate()
        pynvml.nvmlDeviceRegisterEvents(gpu, pynvml.nvmlEventTypeXidCriticalError, self._events)
        self._listened_to[_address(gpu)] = index


def _recovery_action(gpu: Any) -> int:
    (field,) = pynvml.nvmlDeviceGetFieldValues(gpu, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if field.nvmlReturn != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(field.nvmlReturn)
    return int(field.value.uiVal)


def _if_known(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in FATAL_ERRORS:
            raise
        return None


def _address(handle: Any) -> int | None:
    return cast(handle, c_void_p).value


# MERGED: Remembers the GPUs and NVLinks that a host has had, so that a reboot cannot hide a loss.

LinksByUuid = dict[str, frozenset[int]]

logger = logging.getLogger(__name__)


class GpuInventory:
    """Every call here blocks."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._known: LinksByUuid | None = None
        self._saved: LinksByUuid = {}

    def losses(self, reading: DriverHealth) -> list[str]:
        """Take in what is new, and say what is missing."""
        if self._known is None:
            self._known = self._saved = self._load()
        known = self._known
        found = {g.uuid: g.links_up.union(known.get(g.uuid, ())) for g in reading.gpus}
        # By count, so that a GPU that was replaced is not missed.
        if len(found) >= len(known):
            self._known = found
            self._save(found)
        losses = [*_vanished(known, reading), *_links_down(known, reading)]
        return losses and [*losses, f"if that is meant, delete {self._file} and restart the agent"]

    def _load(self) -> LinksByUuid:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=LinksByUuid)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, msgspec.DecodeError) as error:
            logger.warning("cannot read %s, so the GPUs here now count: %s", self._file, error)
            return {}

    def _save(self, known: LinksByUuid) -> None:
        if known != self._saved:
            with suppress(OSError):  # The disk has a check of its own, and this is tried again.
                with atomic_write(self._file) as file:
                    file.write(msgspec.json.encode(known, order="sorted"))
                self._saved = known


def _vanished(known: LinksByUuid, reading: DriverHealth) -> Iterator[str]:
    if (count := len(known) - len(reading.gpus)) > 0:
        missing = sorted(known.keys() - {gpu.uuid for gpu in reading.gpus})
        which = reading.absence or missing[0] + (" and others" if missing[1:] else "")
        yield f"{count} of {plural(len(known), 'GPU')} vanished ({which})"


def _links_down(known: LinksByUuid, reading: DriverHealth) -> Iterator[str]:
    for gpu in reading.gpus:
        if down := sorted(known.get(gpu.uuid, frozenset()) - gpu.links_up):
            yield f"GPU {gpu.number} has NVLink {' '.join(map(str, down))} down"
