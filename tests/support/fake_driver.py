"""Stands in for libnvidia-ml, beneath pynvml, so that the real bindings are called."""

import ctypes
import threading
from collections import deque
from dataclasses import dataclass, field

import pynvml


@dataclass
class FakeGpu:
    """A value of None is not supported. With `error`, the GPU cannot be opened."""

    uuid: str
    ecc_errors: int | None = 0
    rows: tuple | None = (0, 0, 0, 0)
    pages_pending: int | None = None
    links: list = field(default_factory=lambda: [1, 1, 0])
    error: int = 0


class FakeDriver:
    def __init__(self, monkeypatch, gpus=2):
        self.gpus = [FakeGpu(f"GPU-{number}") for number in range(gpus)]
        self.init_error = 0
        self.opened = 0
        self.readings = 0
        self.awake = threading.Event()
        self.awake.set()
        self._listened_to = set()
        self._events = deque()
        monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", self._function)

    def raise_xid(self, gpu, xid):
        if gpu in self._listened_to:
            self._events.append((gpu, xid))

    def _function(self, name):
        missing = pynvml.NVML_ERROR_FUNCTION_NOT_FOUND
        function = getattr(self, name.removeprefix("nvml"), lambda *_: missing)
        return lambda *arguments: function(*arguments) or pynvml.NVML_SUCCESS

    def _gpu(self, handle):
        return self.gpus[_index(handle)]

    def InitWithFlags(self, flags):
        self.opened += not self.init_error
        return self.init_error

    def Shutdown(self):
        self.opened -= 1

    def DeviceGetCount_v2(self, count):
        self.readings += 1
        self.awake.wait()
        return _give([count], [len(self.gpus)])

    def DeviceGetHandleByIndex_v2(self, index, handle):
        _point(handle._obj, index.value)
        return self.gpus[index.value].error

    def DeviceGetUUID(self, handle, text, size):
        text.value = self._gpu(handle).uuid.encode()

    def DeviceGetName(self, handle, text, size):
        text.value = b"H100"

    def DeviceGetTotalEccErrors(self, handle, kind, counter, count):
        assert kind.value == pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        assert counter.value == pynvml.NVML_VOLATILE_ECC
        return _give([count], [self._gpu(handle).ecc_errors])

    def DeviceGetRemappedRows(self, handle, *counts):
        return _give(counts, self._gpu(handle).rows or [None])

    def DeviceGetRetiredPagesPendingStatus(self, handle, pending):
        return _give([pending], [self._gpu(handle).pages_pending])

    def DeviceGetNvLinkState(self, handle, link, state):
        links = self._gpu(handle).links
        if link >= len(links):
            return pynvml.NVML_ERROR_INVALID_ARGUMENT
        return _give([state], [links[link]])

    def EventSetCreate(self, events):
        pass

    def DeviceRegisterEvents(self, handle, kinds, events):
        assert kinds.value == pynvml.nvmlEventTypeXidCriticalError
        self._listened_to.add(_index(handle))

    def EventSetWait_v2(self, events, data, timeout):
        if not self._events:
            return pynvml.NVML_ERROR_TIMEOUT
        gpu, data._obj.eventData = self._events.popleft()
        return _point(data._obj.device, gpu)

    def EventSetFree(self, events):
        self._listened_to.clear()
        self._events.clear()


def _give(pointers, values):
    if None in values:
        return pynvml.NVML_ERROR_NOT_SUPPORTED
    for pointer, value in zip(pointers, values, strict=True):
        pointer._obj.value = value
    return pynvml.NVML_SUCCESS


def _point(handle, index):
    ctypes.c_void_p.from_buffer(handle).value = index + 1


def _index(handle):
    return ctypes.cast(handle, ctypes.c_void_p).value - 1
