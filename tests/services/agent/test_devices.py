import pynvml
import pytest

from tenure.services.agent.devices import Gpu, this_machine


class FakeDevices:
    def __init__(self, *models):
        self.models = models

    def gpus(self):
        return [Gpu(model) for model in self.models]


def answer(value):
    """What an NVML call gives: a number stands for its error."""
    if isinstance(value, int):
        raise pynvml.NVMLError(value)
    return value


async def test_a_host_offers_what_its_devices_show():
    spec = await this_machine("node-7", FakeDevices("T400", "H100", "H100"))
    assert (spec.name, spec.gpus, spec.gpu_model) == ("node-7", 3, "H100, T400")
    assert spec.cpus >= 1


@pytest.mark.parametrize(
    ("error", "warns"),
    [(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, False), (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, True)],
)
async def test_with_no_driver_a_host_has_only_cpus(monkeypatch, caplog, error, warns):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: answer(error))
    assert (await this_machine()).gpus == 0
    assert ("no GPU is offered" in caplog.text) == warns


async def test_a_gpu_that_cannot_be_opened_is_left_out(monkeypatch, caplog):
    gpus = ["H100", pynvml.NVML_ERROR_GPU_IS_LOST, "H100"]
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(gpus))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: answer(gpus[index]))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetName", lambda handle: handle)
    spec = await this_machine()
    assert (spec.gpus, spec.gpu_model) == (2, "H100")
    assert "GPU 1 is not offered" in caplog.text
