"""The record of a job's steps, for `sacct`, `sstat` and `seff`.

A job's main process prints a line as each step begins and ends. Its script writes to files, so
these lines are nearly all of the job's output in Tenure, which is private, kept and backed up.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from resource import struct_rusage

import msgspec

from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.schemas.slurm_steps import STEP_LINE, STEP_LINES

BATCH = "batch"  # the step that is the script itself


class Use(Frozen, frozen=True, omit_defaults=True):
    """What some tasks used. A task's memory is the peak of its largest process."""

    user_seconds: float = 0
    system_seconds: float = 0
    max_kib: int = 0
    total_kib: int = 0

    @property
    def cpu_seconds(self) -> float:
        return self.user_seconds + self.system_seconds

    def __add__(self, other: "Use") -> "Use":
        return Use(
            round(self.user_seconds + other.user_seconds, 3),
            round(self.system_seconds + other.system_seconds, 3),
            max(self.max_kib, other.max_kib),
            self.total_kib + other.total_kib,
        )

    @classmethod
    def of(cls, usage: struct_rusage) -> "Use":
        return cls() + cls(usage.ru_utime, usage.ru_stime, usage.ru_maxrss, usage.ru_maxrss)


class StepRecord(Frozen, frozen=True, omit_defaults=True):
    """`hosts` is a list such as `h-[1-2]`. `cpus` and `gpus` are totals."""

    step: str
    name: str
    hosts: str
    tasks: int
    cpus: int
    gpus: int
    start: float
    end: float | None = None
    code: int | None = None
    use: Use | None = None

    def print(self) -> None:
        with suppress(OSError):
            os.write(1, STEP_LINE % msgspec.json.encode(Format.SLURM_STEP.stamped(self)))


def read_records(output: bytes, job: int) -> Iterator[StepRecord]:
    where = f"job {job}'s steps"
    for text in STEP_LINES.findall(output):
        with suppress(msgspec.DecodeError, RecursionError):  # A job can print anything.
            yield Format.SLURM_STEP.read(msgspec.json.decode(text), StepRecord, where)


def wait_and_measure(child: subprocess.Popen[bytes]) -> tuple[int, Use]:
    """What `wait` gives, and what the child and its own children used."""
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode, Use.of(usage)
