"""Times the pauses in a run's progress, which is its output and its calls of `CheckpointTimer`.

`ProgressClock` judges, and has no I/O and no clock. `ProgressWatch` keeps its judgement in the
run's folder, for the agent to report. That file exists only while there is something to report.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.output import OutputFile
from tenure.services.agent.supervisor.run_folder import RunFolder, RunRequest, read_slot, write_slot

PAUSE_FACTOR = 10  # A silence is unusual once it is this many times the longest pause before it.

# A program that prints only as it starts is not hung when it then works in silence. So progress is
# *steady* only once it has shown on enough occasions, over enough time. The two times are
# fractions of `quiet_seconds`. By default they are one second and five minutes.
STEADY_OCCASIONS = 20
OCCASION = 1 / 3600
STEADY_SPAN = 1 / 12

# While there is no output, a timer's calls are looked for this often within each of the limits.
LOOKS_PER_STALL = 10
LOOKS_PER_QUIET = 60
LOOK_IN_STALL_SECONDS = 2.0  # A gang's host must soon take back a stall that has ended.
SHORTEST_WAIT_SECONDS = 0.25
# A supervisor wakes every few seconds. If it has not for this long, the whole machine was paused.
MACHINE_PAUSED_SECONDS = 20.0


class Silence(NamedTuple):
    """The limits that the present pause has passed, in seconds. 0 is one that it has not."""

    stall_timeout: float = 0
    unusual_after: float = 0
    longest_pause: float | None = None  # before this one, if it is unusual and progress was steady

    @classmethod
    def load(cls, path: Path) -> "Silence":
        try:
            return cls(**read_slot(path) or {})
        except (ValueError, TypeError):
            return cls()


class ProgressClock:
    def __init__(self, now: float, stall_seconds: float | None, quiet_seconds: float) -> None:
        """No pause under `quiet_seconds` is unusual, and with 0 none ever is."""
        self._stall_seconds = stall_seconds or math.inf
        self._quiet_seconds = quiet_seconds or math.inf
        self.paused_at = now
        self._longest_pause = 0.0
        self._occasions = 0
        self._first_occasion = self._last_occasion = -math.inf

    @property
    def stalls_at(self) -> float:
        return self.paused_at + self._stall_seconds

    def note_progress(self, now: float) -> None:
        if self._occasions:  # The time that a program takes to start says nothing of its steps.
            self._longest_pause = max(self._longest_pause, now - self.paused_at)
        else:
            self._first_occasion = now
        self.paused_at = now
        if now - self._last_occasion >= OCCASION * self._quiet_seconds:
            self._occasions, self._last_occasion = self._occasions + 1, now

    def restart(self, now: float) -> None:
        """The run has had no chance to show progress until now."""
        self.paused_at = now

    def silence(self, now: float) -> Silence:
        stall_timeout = self._stall_seconds if now >= self.stalls_at else 0
        unusual_after = max(self._quiet_seconds, PAUSE_FACTOR * self._longest_pause)
        if now - self.paused_at < unusual_after:
            return Silence(stall_timeout)
        return Silence(
            stall_timeout, unusual_after, self._longest_pause if self._is_steady else None
        )

    @property
    def _is_steady(self) -> bool:
        span = self._last_occasion - self._first_occasion
        return self._occasions >= STEADY_OCCASIONS and span >= STEADY_SPAN * self._quiet_seconds


class ProgressWatch:
    """Make it when the run's processes have started."""

    def __init__(
        self, request: RunRequest, output: OutputFile, timer_called_at: Callable[[], float | None]
    ) -> None:
        self._is_gang = request.is_gang
        self._path = RunFolder(Path(request.run_folder)).silence
        self._clock = ProgressClock(boot_seconds(), request.stall_seconds, request.quiet_seconds)
        self._published = Silence()
        self._output, self._output_bytes = output, 0
        self._timer_called_at = timer_called_at
        self._last_call: float | None = None
        self._look_every = min(
            (request.stall_seconds or math.inf) / LOOKS_PER_STALL,
            (request.quiet_seconds or math.inf) / LOOKS_PER_QUIET,
        )
        self._look_at = boot_seconds() + self._look_every
        self._updated_at = boot_seconds()
        self.must_end_run = False

    @property
    def due(self) -> float:
        """When `update` should be called, at the latest."""
        stalls_at = math.inf if self._published.stall_timeout else self._clock.stalls_at
        return max(min(self._look_at, stalls_at), boot_seconds() + SHORTEST_WAIT_SECONDS)

    def update(self, was_frozen: bool = False) -> None:
        now, clock = boot_seconds(), self._clock
        if was_frozen or now - self._updated_at > MACHINE_PAUSED_SECONDS:
            clock.restart(now)
        self._updated_at = now
        # Looking for a timer's calls scans /proc, so it is done seldom, but before any judgement.
        must_look = now >= self._look_at or clock.silence(now) != self._published
        if self._has_new_output() or (must_look and self._has_new_call()):
            clock.note_progress(now)
        silence = clock.silence(now)
        if must_look or clock.paused_at == now:
            most = LOOK_IN_STALL_SECONDS if silence.stall_timeout else math.inf
            self._look_at = now + min(self._look_every, most)
        # A gang's host leaves that to the scheduler, as another host may be showing progress.
        self.must_end_run = bool(silence.stall_timeout) and not self._is_gang
        if silence != self._published:
            with suppress(OSError):  # The next call tries again.
                self._publish(silence)

    def _has_new_output(self) -> bool:
        before, self._output_bytes = self._output_bytes, self._output.total_bytes
        return self._output_bytes != before

    def _has_new_call(self) -> bool:
        before, self._last_call = self._last_call, self._timer_called_at()
        return self._last_call not in (None, before)

    def _publish(self, silence: Silence) -> None:
        """A file can be removed even from a full disk, so a stall that has ended never stands."""
        if silence == Silence():
            self._path.unlink(missing_ok=True)
        else:
            write_slot(self._path, silence._asdict(), durable=False)
        self._published = silence
