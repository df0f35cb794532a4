"""Shows how far simulations are: one live line in a terminal, and a few lines in a log."""

import shutil
import time
from collections.abc import Sequence
from typing import Self, TextIO

from tenure.schemas.units import Millis, format_duration
from tenure.schemas.wording import plural

TERMINAL_SECONDS = 0.2
LOG_SECONDS = 2.0  # at first; each pause is then half as long again
LONGEST_LOG_SECONDS = 60.0


class _ProgressLine:
    def __init__(self, opening: str, stream: TextIO) -> None:
        self._opening, self._stream, self._live = opening, stream, stream.isatty()
        self._pause = TERMINAL_SECONDS if self._live else LOG_SECONDS
        self._began = self._shown = time.monotonic()

    def __enter__(self) -> Self:
        self._show(self._opening)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._show(f"Simulated in {time.monotonic() - self._began:.1f} s")
        if self._live:
            print(file=self._stream)

    def _show_if_due(self, line: str) -> None:
        if time.monotonic() >= self._shown + self._pause:
            self._show(line)
            if not self._live:
                self._pause = min(1.5 * self._pause, LONGEST_LOG_SECONDS)

    def _show(self, line: str) -> None:
        self._shown = time.monotonic()
        if self._live:  # A line that wrapped could not be written over.
            self._stream.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K")
        else:
            self._stream.write(f"{line}\n")
        self._stream.flush()


class Progress(_ProgressLine):
    def __init__(self, jobs: int, stream: TextIO) -> None:
        super().__init__(f"Simulating {plural(jobs, 'job')}", stream)
        self._jobs = jobs

    def update(self, ended: int, simulated: Millis) -> None:
        count = f"{ended:,} of {self._jobs:,} jobs ended, " if ended <= self._jobs else ""
        elapsed = format_duration(simulated)
        self._show_if_due(f"{_how_far(ended, self._jobs)}  {count}{elapsed} simulated")


class ProgressOfMany(_ProgressLine):
    def __init__(self, labels: Sequence[str], jobs: int, stream: TextIO) -> None:
        ways = plural(len(labels), "way")
        super().__init__(f"Simulating {plural(jobs, 'job')} in {ways}", stream)
        self._labels, self._jobs, self._done = labels, jobs, 0
        self._running: dict[int, int] = {}

    def update(self, number: int, ended: int | None) -> None:
        """`None` says that this simulation is done."""
        if ended is None:
            self._running.pop(number, None)
            self._done += 1
        else:
            self._running[number] = ended
        each = (f"{self._labels[n]} {_how_far(at, self._jobs)}" for n, at in self._running.items())
        self._show_if_due("; ".join([f"{self._done} of {len(self._labels)} done", *each]))


def _how_far(ended: int, jobs: int) -> str:
    return f"{100 * ended // jobs}%" if ended <= jobs else "second horizon"
