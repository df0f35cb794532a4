"""Copies input to several tasks, and their output into one stream, a whole line at a time."""

import os
import re
import select
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from tenure.services.client.exec.terminal import write_all

CHUNK_BYTES = 65536
_WRITING = threading.Lock()
# Other processes write to the same pipe, which keeps only so much in one piece.
_ATOMIC = re.compile(rb"(?s:.{0,%d})\n|[^\n]+\n?" % (select.PIPE_BUF - 1))


class LineWriter:
    """A line that is longer than a chunk is not held back."""

    def __init__(self, file: int, label: bytes = b"", buffered: bool = True) -> None:
        self._file, self._label, self._buffered = file, label, buffered
        self._held = b""
        self._is_mid_line = False

    def write(self, data: bytes) -> None:
        self._held += data
        self._pass_on(self._held.rfind(b"\n") + 1)
        if not self._buffered or len(self._held) >= CHUNK_BYTES:
            self._pass_on(len(self._held))

    def close(self) -> None:
        if self._label and (self._held or self._is_mid_line):
            self._held += b"\n"
        self._pass_on(len(self._held))

    def _pass_on(self, size: int) -> None:
        data, self._held = self._held[:size], self._held[size:]
        if data and self._label:
            first = b"" if self._is_mid_line else self._label
            data = first + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
            self._is_mid_line = not data.endswith(b"\n")
        with _WRITING:
            for piece in _ATOMIC.findall(data):
                write_all(self._file, piece)


def chunks(file: int) -> Iterator[bytes]:
    with suppress(OSError):
        while data := os.read(file, CHUNK_BYTES):
            yield data


def fan_out(source: int, sinks: Sequence[Callable[[bytes], object]]) -> None:
    """In the background. Each sink gets all of the source, and then empty bytes."""

    def give(data: bytes) -> None:
        for sink in sinks:
            with suppress(OSError):  # A task need not read its input.
                sink(data)

    def copy() -> None:
        for data in chunks(source):
            give(data)
        give(b"")

    threading.Thread(target=copy, daemon=True).start()


def input_pipe() -> tuple[int, Callable[[bytes], None]]:
    """The end that a process reads, and a sink for `fan_out`."""
    reader, writer = os.pipe()
    return reader, lambda data: write_all(writer, data) if data else os.close(writer)


def shell_code(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


# MERGED: The names of output files, from patterns such as `logs/%x-%j.out`.

NO_ARRAY_TASK = "4294967294"  # what Slurm writes for %a outside an array
_MARK = re.compile(r"%([0-9]{0,2})([%AaJjNnstux])")


def expand_filename(pattern: str, variables: Mapping[str, str]) -> str:
    """The variables are those of the process whose file it is."""
    if "\\" in pattern:  # It turns the marks off.
        return pattern.replace("\\", "")
    job, step = variables["SLURM_JOB_ID"], variables.get("SLURM_STEP_ID")
    numbers = {
        "j": job,
        "J": f"{job}.{step}" if step else job,
        "A": variables.get("SLURM_ARRAY_JOB_ID", job),
        "a": variables.get("SLURM_ARRAY_TASK_ID", NO_ARRAY_TASK),
        "n": variables.get("SLURM_NODEID", "0"),
        "t": variables.get("SLURM_PROCID", "0"),
    }
    words = {
        "%": "%",
        "s": step or "batch",
        "N": variables.get("SLURMD_NODENAME", "%N"),
        "u": variables.get("SLURM_JOB_USER", ""),
        "x": variables.get("SLURM_JOB_NAME", ""),
    }

    def fill(mark: re.Match[str]) -> str:
        return numbers[mark[2]].zfill(int(mark[1] or 0)) if mark[2] in numbers else words[mark[2]]

    return _MARK.sub(fill, pattern)


def varies_by_host(pattern: str) -> bool:
    return any(mark[2] in "Nnt" for mark in _MARK.finditer(pattern))


def appends(open_mode: str, variables: Mapping[str, str]) -> bool:
    """Unlike in Slurm, a job that is requeued keeps its earlier output unless it says otherwise."""
    mode = open_mode or variables.get("SLURM_OPEN_MODE")
    return mode.startswith("a") if mode else "SLURM_RESTART_COUNT" in variables


def open_output(path: str, append: bool) -> int:
    """Writes always go to the end, as several processes may share the file."""
    path = os.devnull if path == "none" else path
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)  # noqa: PTH103, PTH120
    mode = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
    return os.open(path, mode, 0o666)
