"""What the API takes and gives about jobs' output: agents' uploads, and readers' pages."""

import re
from enum import StrEnum

from tenure.schemas.frozen import Frozen

MAX_CHUNK_BYTES = 1024 * 1024  # of output in one request
MAX_STDERR_RANGES = 1000  # in one upload
MAX_TIMES = 10_000  # in one upload
MAX_TAIL_LINES = 1_000_000
PATH_FIELD = re.compile(r"%([0-9]{0,2})(.)")  # in `--output` and `--errors`


class Stream(StrEnum):
    STDOUT = "stdout"
    STDERR = "stderr"


class OutputUpload(Frozen, frozen=True):
    """What one host's part of a run wrote to both streams, from `offset` on. `data` is base64.

    `stderr` lists, in order, the ranges of offsets that went to standard error. `cut` says why
    output is missing after these bytes. With `is_last`, the host sends no more of this run.

    `times` lists, in order, offsets with the time at which the bytes from there on were written.
    The last upload says when the process `ended`. Both are milliseconds by the host's clock.
    """

    run: int
    host: str
    offset: int
    data: bytes
    stderr: tuple[tuple[int, int], ...] = ()
    cut: str | None = None
    is_last: bool = False
    times: tuple[tuple[int, int], ...] = ()
    ended: int | None = None


class OutputGap(Frozen, frozen=True):
    """Says that some output is or may be missing. With no `run` and `host`, it may be any run's."""

    run: int | None
    host: str | None
    reason: str
    task: int | None = None


class OutputChunk(Frozen, frozen=True):
    """Bytes that one host's part of a run wrote, from `offset` on. JSON holds them in base64.

    `offset` counts the bytes of both streams. In the output of a whole array, `task` is the index
    of the one that wrote them. `time` is when they were written, by the host's clock. It is given
    only if it was asked for, and output from release 0.1.0 has none.
    """

    run: int
    host: str
    offset: int
    data: bytes
    task: int | None = None
    stream: Stream = Stream.STDOUT
    time: float | None = None


class OutputPage(Frozen, frozen=True):
    """Output after a cursor. `complete` means that the job has ended and nothing follows.

    The output is whole if no page up to that one has `gaps`.
    """

    chunks: tuple[OutputChunk, ...]
    cursor: str
    complete: bool
    gaps: tuple[OutputGap, ...] = ()


class OutputSize(Frozen, frozen=True):
    """How many bytes of a job's output count against the quotas."""

    job: int
    user: str
    size: int
    array: int | None = None
    array_index: int | None = None


def describe_gap(job: object, gap: OutputGap) -> str:
    task = "" if gap.task is None else f"_{gap.task}"
    part = "" if gap.run is None else f", run {gap.run} on {gap.host},"
    return f"the output of job {job}{task}{part} is not whole: {gap.reason}."


def is_one_file(pattern: str, unless: str) -> bool:
    """Whether the pattern names one file, in that it has none of the `%` fields in `unless`.

    A path under /dev does not count, since each host has its own.
    """
    fields = {found[2] for found in PATH_FIELD.finditer(pattern)}
    return bool(pattern) and not pattern.startswith("/dev/") and fields.isdisjoint(unless)
