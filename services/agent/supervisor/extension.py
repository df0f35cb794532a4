"""What moves when a run's owner lengthens its time limit or its protection.

`StopSchedule` reads the new terms, and holds back a preemption's signal by them. The signal of
--warn-before follows here, and so does what the run's checkpoint timers know of its protection.
"""

import math
import time
from collections.abc import Callable

from tenure.schemas.system import timer_mark
from tenure.services.agent.supervisor.control import StopSchedule
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.run_folder import RunRequest

TELL_AGAIN_SECONDS = 10.0  # A program may make its timer at any time.


def warn_after(time_limit: float, warn_before: float) -> float:
    delay = time_limit - warn_before
    return delay if delay > 0 else time_limit / 2  # At its start it has no handler yet.


class LimitWarning:
    """A run that has been warned is warned again before a longer limit."""

    def __init__(self, request: RunRequest, stop: StopSchedule) -> None:
        self._stop = stop
        self._warn_before = request.warn_before_seconds
        self._first_delay = warn_after(stop.terms.time_limit, self._warn_before)
        first = request.warn_after_seconds
        self._first_at = math.inf if first is None else boot_seconds() + first
        self._sent_for = -math.inf

    @property
    def due(self) -> float:
        if self._first_at == math.inf:
            return math.inf
        delay = warn_after(self._stop.terms.time_limit, self._warn_before)
        due = self._first_at + max(0, delay - self._first_delay)
        return due if due > self._sent_for else math.inf

    def mark_sent(self) -> None:
        self._sent_for = self.due


class ProtectionNotice:
    """Tells timers of a longer protection, since TENURE_PROTECTED_UNTIL cannot change."""

    def __init__(self, stop: StopSchedule, processes: Callable[[], list[int]]) -> None:
        self._stop = stop
        self._processes = processes
        self._min_runtime = stop.terms.min_runtime
        self._until = 0  # by the wall clock
        self._due = math.inf

    def update(self) -> None:
        now, stop = boot_seconds(), self._stop
        if stop.terms.min_runtime != self._min_runtime:
            self._min_runtime, self._due = stop.terms.min_runtime, now
            self._until = int(time.time() + stop.protected_until - now)
        if self._due <= now < stop.protected_until:
            self._due = now + TELL_AGAIN_SECONDS
            timer_mark.write_protected_until(self._processes(), self._until)
