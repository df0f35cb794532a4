"""What the API takes and gives about jobs' output, beside its chunks and pages."""

import re
from enum import StrEnum

from tenure.schemas.frozen import Frozen

MAX_STDERR_RANGES = 1000  # in one upload
PATH_FIELD = re.compile(r"%([0-9]{0,2})(.)")  # in `--output` and `--errors`


class Stream(StrEnum):
    STDOUT = "stdout"
    STDERR = "stderr"


class OutputUpload(Frozen, frozen=True):
    """What one host's part of a run wrote to both streams, from `offset` on. JSON has base64.

    `stderr` has the ranges of offsets, in order, that went to standard error. `cut` says why output
    is missing after these bytes. With `is_last`, the host sends no more of this run.
    """

    run: int
    host: str
    offset: int
    data: bytes
    stderr: tuple[tuple[int, int], ...] = ()
    cut: str | None = None
    is_last: bool = False


class OutputGap(Frozen, frozen=True):
    """Some output is missing, or may be. With no `run` and `host`, it may be of any run."""

    run: int | None
    host: str | None
    reason: str
    task: int | None = None


class OutputSize(Frozen, frozen=True):
    """The bytes that a job's output counts for in the quotas."""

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
    """Whether it names a file, with none of these fields. What is under /dev is a host's own."""
    fields = {found[2] for found in PATH_FIELD.finditer(pattern)}
    return bool(pattern) and not pattern.startswith("/dev/") and fields.isdisjoint(unless)


MAX_CHUNK_BYTES = 1024 * 1024  # of output in one request


class OutputChunk(Frozen, frozen=True):
    """Bytes that one host's part of a run wrote, from `offset` on. JSON holds them in base64.

    `offset` counts the bytes of both streams. In the output of a whole array, `task` is the index
    of the one that wrote them.
    """

    run: int
    host: str
    offset: int
    data: bytes
    task: int | None = None
    stream: Stream = Stream.STDOUT


class OutputPage(Frozen, frozen=True):
    """Output after a cursor. `complete` means that the job has ended and nothing follows.

    The output is whole if no page up to that one has `gaps`.
    """

    chunks: tuple[OutputChunk, ...]
    cursor: str
    complete: bool
    gaps: tuple[OutputGap, ...] = ()
