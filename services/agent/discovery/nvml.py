"""What every short use of NVML shares. Each call blocks, and on a sick GPU may never return."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

Handle = Any


@contextmanager
def opened() -> Iterator[None]:
    """Not for longer than needed: a GPU that is held open cannot be reset."""
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def if_known(ask: Callable[..., Any], *arguments: object) -> Any:
    """None if this GPU or this driver cannot say."""
    try:
        return ask(*arguments)
    except pynvml.NVMLError:
        return None


def is_divided(gpu: Handle) -> bool:
    current, _pending = if_known(pynvml.nvmlDeviceGetMigMode, gpu) or (None, None)
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)
