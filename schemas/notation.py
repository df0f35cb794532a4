"""Reads and writes the notations for job ids, arrays, devices and signals."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import Array, Span
from tenure.schemas.needs import DeviceNeed

JobId = int | str  # 12, or "12_3" for a task of an array, or a name such as "train" or "sweep_3"

STOP_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "URG", "XCPU", "CONT", "KILL")

RANDOM_KEY_PREFIX = "random_"  # of the key that a client makes up for a submission with none

_DIGITS = "[0-9]{1,16}"


class Reference(NamedTuple):
    """A job, a whole array, or with `task` the one task that has this index."""

    id: int
    task: int | None = None

    def __str__(self) -> str:
        return str(self.id) if self.task is None else f"{self.id}_{self.task}"


def parse_reference(job: JobId) -> Reference:
    """Read `12`, `12_*` or `12_3`. Never use `int` for this: it reads 12_3 as 123."""
    found = re.fullmatch(rf"({_DIGITS})(?:_({_DIGITS})|_\*)?", str(job))
    if not found:
        raise BadInput(
            f"{str(job)[:64]!r} is not a job's id. Use the number that submitting gave, "
            "the job's name, or 12_3 for a task of an array."
        )
    return Reference(int(found[1]), int(found[2]) if found[2] else None)


def is_job_name(job: JobId) -> bool:
    """Text that has the form of an id is always an id, even if some job has that name."""
    return isinstance(job, str) and not re.fullmatch(r"(-?[0-9]+(_[0-9]+|_\*)?)?", job)


def check_job(job: JobId) -> str:
    """A job's name as it is, or else its id."""
    return str(job) if is_job_name(job) else str(parse_reference(job))


def parse_array(text: str) -> Array:
    """Read `0-9`, `1,5,7`, `0-98:2` for every second one, or `0-99%10` for ten at once."""
    listed, has_limit, limit = text.replace(" ", "").partition("%")
    span = re.compile(f"({_DIGITS})(?:-({_DIGITS})(?::({_DIGITS}))?)?")
    found = [span.fullmatch(each) for each in listed.split(",")]
    if not all(found) or (has_limit and not re.fullmatch(_DIGITS, limit)):
        raise BadInput(
            f"{text[:64]!r} is not an array. Write 0-9, or 1,5,7, or 0-98:2 for every second "
            "index, or 0-99%10 to run ten at once."
        )
    spans = tuple(Span(int(m[1]), int(m[2] or m[1]), int(m[3] or 1)) for m in found if m)
    if not all(each.step for each in spans):
        raise BadInput(f"the array {text[:64]!r} has a step of 0. Write it like 0-98:2.")
    return Array(spans, int(limit or 0))


def format_array(array: Array) -> str:
    return ",".join(map(_format_span, array.spans)) + (f"%{array.limit}" if array.limit else "")


def format_indices(indices: Iterable[int]) -> str:
    """Write indices as `parse_array` reads them, with consecutive ones joined: `0-3,7`."""
    spans: list[list[int]] = []
    for index in indices:
        if spans and spans[-1][1] == index - 1:
            spans[-1][1] = index
        else:
            spans.append([index, index])
    return ",".join(_format_span(Span(*span)) for span in spans)


def _format_span(span: Span) -> str:
    if span.first == span.last:
        return str(span.first)
    return f"{span.first}-{span.last}" + (f":{span.step}" if span.step > 1 else "")


def parse_device(text: str) -> DeviceNeed:
    """Read `fpga`, `fpga:2`, or with selectors `fpga:2,vendor=xilinx`."""
    head, *selectors = text.split(",")
    found = re.fullmatch("([^:=]+)(?::([0-9]{1,6}))?", head)
    if not found:
        raise BadInput(f"{text[:64]!r} is not a device. Write fpga, fpga:2 or fpga:2,model=u250.")
    return DeviceNeed(found[1], int(found[2] or 1), tuple(selectors))


def format_device(device: DeviceNeed) -> str:
    return ",".join((f"{device.name}:{device.count}", *device.labels))


def parse_signal(text: str) -> str:
    name = text.upper().removeprefix("SIG")
    if name not in STOP_SIGNALS:
        raise BadInput(f"{text[:64]!r} is not a stop signal. Use {', '.join(STOP_SIGNALS)}.")
    return name
