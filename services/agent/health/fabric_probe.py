"""A program that exits 1, and says why, if a new job could not use NVIDIA's GPUs.

Like a job, it is a new process for each check. The agent's own NVML stays loaded, so that goes on
answering even after an upgrade has left the library and the kernel module at different versions.
It imports nothing of Tenure, so that it starts quickly.
"""

import ctypes
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pynvml

SWITCHES = Path("/proc/driver/nvidia-nvswitch/devices")
CUDA_ERROR_SYSTEM_NOT_READY = 802
REMEDY = "see `systemctl status nvidia-fabricmanager`"


def find_fault() -> str | None:
    try:
        pynvml.nvmlInit()
        registrations = dict(_registrations())
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        return f"a new process cannot use NVIDIA's driver: {error}"
    gpus_by_fault = defaultdict(list)
    for gpu, fault in registrations.items():
        if fault:
            gpus_by_fault[fault].append(str(gpu))
    if gpus_by_fault:
        faults = (f"GPU {' '.join(gpus)} ({fault})" for fault, gpus in gpus_by_fault.items())
        return f"the NVLink fabric is not up for {', '.join(faults)}: {REMEDY}"
    # Before Hopper, NVML does not know the fabric's state. CUDA does, but is slower to ask.
    if not registrations and any(SWITCHES.glob("*")) and _cuda_is_not_ready():
        return f"the NVLink fabric is not up (CUDA error {CUDA_ERROR_SYSTEM_NOT_READY}): {REMEDY}"
    return None


def _registrations() -> Iterator[tuple[int, str]]:
    """Yields each GPU that should be in a fabric, and why it is not, or an empty string."""
    for index in range(pynvml.nvmlDeviceGetCount()):
        info = pynvml.c_nvmlGpuFabricInfo_t()
        try:
            gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
            pynvml.nvmlDeviceGetGpuFabricInfo(gpu, ctypes.byref(info))
        except pynvml.NVMLError:  # It has no fabric, or it is lost, which another check finds.
            continue
        if info.state == pynvml.NVML_GPU_FABRIC_STATE_COMPLETED:
            is_registered = info.status in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_SUPPORTED)
            yield index, "" if is_registered else str(pynvml.NVMLError(info.status))
        elif info.state != pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
            yield index, "not registered yet"


def _cuda_is_not_ready() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == CUDA_ERROR_SYSTEM_NOT_READY)
    return False


if __name__ == "__main__":
    sys.exit(find_fault())
