"""Loads a command's module quickly, as its start-up is on every job's path."""

import gc
from importlib import import_module
from types import ModuleType


def load_command(module: str) -> ModuleType:
    """Modules are never garbage, and searching them, now and at exit, adds a tenth to `submit`."""
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()
