"""Is this machine fit to run jobs? It is asked only where an agent runs, or with --host."""

import asyncio
import os
import subprocess
from pathlib import Path

import pynvml

from tenure.schemas.health import program_of
from tenure.schemas.monitoring import SetUp
from tenure.schemas.units import plural
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery import nvidia
from tenure.services.agent.linux.kernel_files import SYS, read_text
from tenure.services.cli.doctor.findings import Findings, fault, ok, or_else

DRIVER_PATIENCE_SECONDS = 20
NVIDIA_VENDOR, DISPLAY_CLASS = "0x10de", "0x03"


def check_driver(sys: Path = SYS) -> Findings:
    remedy = "Install NVIDIA's driver, or reboot after an upgrade, until `nvidia-smi` works."
    try:
        gpus = asyncio.run(BlockingCaller().do(_count_gpus, DRIVER_PATIENCE_SECONDS))
    except TimeoutError:
        yield fault("driver", "NVIDIA's driver does not answer. Reboot this machine.")
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND and not _has_nvidia_card(sys):
            yield ok("driver", "there is no NVIDIA GPU here")
        else:
            yield fault("driver", f"NVIDIA's driver does not load: {error}. {remedy}")
    else:
        yield ok("driver", f"NVIDIA's driver has {plural(gpus, 'GPU')}")


def check_commands(set_up: SetUp) -> Findings:
    """They are looked for, and never run."""
    missing = (
        fault(
            "commands",
            f"{kind} {number} starts with {program!r}, which is not found here or cannot be run. "
            "Install it, or give its whole path in [health].",
        )
        for kind, commands in (("check", set_up.checks), ("repair", set_up.repairs))
        for number, command in enumerate(commands, 1)
        if (program := program_of(command)) and not _is_found(program)
    )
    counts = f"{plural(len(set_up.checks), 'check')} and {plural(len(set_up.repairs), 'repair')}"
    yield from or_else(missing, ok("commands", f"{counts}, none missing"))


def _count_gpus() -> int:
    with nvidia.nvml_session():
        return int(pynvml.nvmlDeviceGetCount())


def _has_nvidia_card(sys: Path) -> bool:
    return any(
        read_text(device / "vendor").startswith(NVIDIA_VENDOR)
        and read_text(device / "class").startswith(DISPLAY_CLASS)
        for device in sys.glob("bus/pci/devices/*")
    )


def _is_found(program: str) -> bool:
    if "/" in program:
        return Path(program).is_file() and os.access(program, os.X_OK)
    asking = ["/bin/sh", "-c", 'command -v -- "$0"', program]  # It knows its own words too.
    return subprocess.run(asking, capture_output=True, check=False).returncode == 0
