"""Shows how far a simulation is: one live line in a terminal, and a few lines in a log."""

import time
from typing import TextIO

from tenure.schemas.units import Millis, format_duration, plural

TERMINAL_SECONDS = 0.2
LOG_SECONDS = 2.0  # at first; each pause is then half as long again
LONGEST_LOG_SECONDS = 60.0


class Progress:
    def __init__(self, jobs: int, stream: TextIO) -> None:
        self._jobs, self._stream, self._live = jobs, stream, stream.isatty()
        self._pause = TERMINAL_SECONDS if self._live else LOG_SECONDS
        self._began = self._shown = time.monotonic()

    def __enter__(self) -> "Progress":
        self._show(f"Simulating {plural(self._jobs, 'job')}")
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self._show(f"Simulated in {time.monotonic() - self._began:.1f} s")
        if self._live:
            print(file=self._stream)

    def update(self, over: int, simulated: Millis) -> None:
        if time.monotonic() < self._shown + self._pause:
            return
        percent = 100 * over // self._jobs
        self._show(
            f"{percent:3}%  {over:,} of {self._jobs:,} jobs ended, "
            f"{format_duration(simulated)} simulated"
        )
        if not self._live:
            self._pause = min(1.5 * self._pause, LONGEST_LOG_SECONDS)

    def _show(self, line: str) -> None:
        self._shown = time.monotonic()
        self._stream.write(f"\r{line}\x1b[K" if self._live else f"{line}\n")
        self._stream.flush()
