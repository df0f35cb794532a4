"""Imports a command's module quickly, since every submitted job waits for that."""

import gc
from importlib import import_module
from types import ModuleType


def load_command(module: str) -> ModuleType:
    """Keeps the garbage collector away from modules: scanning them adds a tenth to `submit`."""
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()
