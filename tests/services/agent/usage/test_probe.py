"""The installed pynvml over a fake of NVIDIA's C library, and a driver that hangs."""

import pynvml
import pytest

from tenure.services.agent.usage import probe
from tenure.services.agent.usage.meter import BusyGpuDetector
from tenure.services.agent.usage.probe import GpuReading, NvmlProbe, ProbeReader
from tests.support.agent.fake_driver import FakeDriver
from tests.support.agent.machines import GIB, UNUSED, FakeProbe
from tests.support.waiting import until


class Library:
    """GPU 0 is plain, 1 may not be opened, 2 knows no load, and 3 only the old memory call."""

    opened = 0
    init_result = pynvml.NVML_SUCCESS

    def nvmlInitWithFlags(self, flags):
        self.opened += self.init_result == pynvml.NVML_SUCCESS
        return self.init_result

    def nvmlShutdown(self):
        self.opened -= 1

    def nvmlDeviceGetCount_v2(self, count):
        count._obj.value = 4

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        self.gpu = index.value
        return self.gpu == 1 and pynvml.NVML_ERROR_NO_PERMISSION

    def nvmlDeviceGetMigMode(self, handle, current, pending):
        return pynvml.NVML_ERROR_NOT_SUPPORTED

    def nvmlDeviceGetNumaNodeId(self, handle, node):
        return pynvml.NVML_ERROR_NOT_SUPPORTED

    def nvmlDeviceGetUtilizationRates(self, handle, rates):
        rates._obj.gpu, rates._obj.memory = 70 + self.gpu, 5
        return self.gpu == 2 and pynvml.NVML_ERROR_NOT_SUPPORTED

    def nvmlDeviceGetMemoryInfo_v2(self, handle, memory):
        memory._obj.used = 1000
        return self.gpu == 3 and pynvml.NVML_ERROR_FUNCTION_NOT_FOUND

    def nvmlDeviceGetMemoryInfo(self, handle, memory):
        memory._obj.used = 1600


@pytest.fixture
def library(monkeypatch):
    library = Library()

    def function(name):
        return lambda *arguments: getattr(library, name)(*arguments) or pynvml.NVML_SUCCESS

    monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", lambda: None)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", function)
    return library


def test_what_a_gpu_cannot_say_is_unknown_and_nvml_is_left_closed(library):
    assert NvmlProbe().read(()) == [
        GpuReading(70, 1000),
        GpuReading(None, 1000),
        GpuReading(73, 1600),
    ]
    assert library.opened == 0


async def test_with_a_gpu_or_the_driver_missing_all_is_unknown(library):
    assert await ProbeReader(NvmlProbe()).read(4) == [GpuReading()] * 4
    library.init_result = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
    assert await ProbeReader(NvmlProbe()).read(3) == [GpuReading()] * 3
    assert library.opened == 0


def test_pages_that_outlive_their_process_on_a_numa_gpu_do_not_make_it_busy(monkeypatch):
    driver, detector = FakeDriver(monkeypatch, gpus=3), BusyGpuDetector()
    plain, left, in_use = driver.gpus
    plain.unowned_bytes = left.unowned_bytes = in_use.unowned_bytes = 30 * GIB
    left.is_numa_node = in_use.is_numa_node = True
    in_use.tenants = {1: (0, 3 * GIB)}
    for _ in range(2):
        detector.observe(readings := NvmlProbe().read(()), held=())
    assert [reading.memory_bytes for reading in readings] == [30 * GIB, 0, 3 * GIB]
    assert detector.gpus == (0, 2)


async def test_a_hung_driver_takes_one_thread_and_one_warning(monkeypatch, caplog):
    reader = ProbeReader(gpus := FakeProbe(1))
    gpus.answers.clear()
    with monkeypatch.context() as patch:
        patch.setattr(probe, "READ_TIMEOUT_SECONDS", 0.01)
        assert [await reader.read(1) for _ in range(3)] == [[GpuReading()]] * 3
    assert (await until(lambda: gpus.reads), len(caplog.messages)) == (1, 1)
    gpus.answers.set()
    assert await reader.read(1) == [UNUSED]
