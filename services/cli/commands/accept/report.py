"""What `tenure accept` prints. It names no host, account or GPU's UUID, so it can be published."""

import platform
import re
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path

import pynvml

from tenure.schemas.frozen import Frozen
from tenure.services.agent.discovery.nvidia import if_known, nvml_session


class Result(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_TRIED = "not tried"


class Finding(Frozen, frozen=True):
    check: str
    result: Result
    detail: str


class Report(Frozen, frozen=True):
    machine: dict[str, str]
    findings: list[Finding]


def describe_software() -> dict[str, str]:
    system = ""
    with suppress(OSError):
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return {
        "tenure": version("tenure"),
        "python": platform.python_version(),
        "system": f"{system} with Linux {platform.release()} on {platform.machine()}".strip(),
    }


def describe_driver() -> dict[str, str]:
    """It blocks. A link that is narrower than its GPU allows may be in the wrong slot."""
    with nvml_session():
        major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
        facts = {"driver": f"{pynvml.nvmlSystemGetDriverVersion()}, for CUDA {major}.{rest // 10}"}
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # The health check says why it does not answer.
                gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                link = ""
                if lanes := if_known(pynvml.nvmlDeviceGetCurrPcieLinkWidth, gpu):
                    most = if_known(pynvml.nvmlDeviceGetMaxPcieLinkWidth, gpu)
                    link = f", on {lanes} of its {most} PCIe lanes while idle"
                facts[f"gpu {index}"] = pynvml.nvmlDeviceGetName(gpu) + link
        return facts


def anonymous(text: str, host: str, accounts: Iterable[str]) -> str:
    """Errors quote paths and names, which a public report should not."""
    text = re.sub(r"GPU-[0-9a-f-]{36}", "GPU-UUID", " ".join(text.split()))
    if len(home := str(Path.home())) > 1:
        text = text.replace(f"{home}/", "~/")
    names = {host: "HOST"} | {
        name: "ACCOUNT" for name in accounts if name not in ("root", "nobody")
    }
    for name, stand_in in names.items():
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", stand_in, text)
    return text
