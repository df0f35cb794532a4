"""GPUs whose load a test sets."""

import threading

from tenure.services.agent.usage.probe import GpuReading

GIB = 1024**3
UNUSED = GpuReading(0, 0)
TRAINING = GpuReading(90, 40 * GIB)


class FakeProbe:
    """Clear `answers`, and it hangs as a sick driver does."""

    def __init__(self, gpus=8):
        self.gpus = [UNUSED] * gpus
        self.reads = 0
        self.answers = threading.Event()
        self.answers.set()

    def read(self, shared):
        self.reads += 1
        self.answers.wait()
        return list(self.gpus)
