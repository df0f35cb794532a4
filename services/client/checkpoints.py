"""Tells a training loop when to save. It needs no cluster, and loads only the standard library."""

import math
import os
import signal
import time
from collections.abc import Callable
from types import FrameType

from tenure.schemas.errors import BadInput
from tenure.schemas.system.run_variables import current_variables
from tenure.schemas.system.timer_mark import read_protected_until, touch_mark
from tenure.schemas.units import parse_duration, seconds

_GO_ON, _SAVE, _SAVE_AND_STOP = range(3)


class CheckpointTimer:
    """A checkpoint is due on the stop signal, `lead` before protection ends, and `every` so often.

        timer = CheckpointTimer(every="30m")
        for step in range(first, last):
            train(step)
            if timer.due():
                save(step)
                if timer.stopping:
                    break

    Ranks get their signals at different steps. So that they save at the same one, give `agree`,
    which takes a number and returns the largest that any rank gave. All must then call `due` alike.
    """

    def __init__(
        self,
        every: str | float | None = None,
        *,
        lead: str | float = "1m",
        agree: Callable[[int], int] | None = None,
    ) -> None:
        self.stopping = False  # whether the checkpoint that was last due is this run's last
        self._every = math.inf if every is None else _seconds("every", every)
        self._agree = agree
        self._periodic_at: float | None = time.monotonic() + self._every
        self._lead = _seconds("lead", lead)
        self._protected_until = float(current_variables().get("TENURE_PROTECTED_UNTIL") or 0)
        self._lead_at = _time_before(self._protected_until, self._lead)
        self._is_signalled = False
        self._earlier_handler = _catch_stop_signal(self._note_signal)
        touch_mark()

    def due(self) -> bool:
        """Whether to save now. Call it once in each step."""
        touch_mark()
        if (until := read_protected_until()) > self._protected_until:  # It has been lengthened.
            self._protected_until, self._lead_at = until, _time_before(until, self._lead)
        now = time.monotonic()
        if self._periodic_at is None:  # The interval counts from the end of the last save.
            self._periodic_at = now + self._every
        is_time = now >= min(self._periodic_at, self._lead_at)
        wanted = _SAVE_AND_STOP if self._is_signalled else _SAVE if is_time else _GO_ON
        agreed = wanted if self._agree is None else int(self._agree(wanted))
        if agreed != _GO_ON:
            self._periodic_at = None
            self._lead_at = math.inf if now >= self._lead_at else self._lead_at
        self.stopping = agreed == _SAVE_AND_STOP
        return agreed != _GO_ON

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._is_signalled = True
        if callable(self._earlier_handler):
            self._earlier_handler(number, frame)


def _catch_stop_signal(handler: Callable[[int, FrameType | None], None]) -> object:
    """Install the handler, and return the program's earlier one, if it had any."""
    name = os.environ.get("TENURE_STOP_SIGNAL", "TERM")
    try:
        earlier = signal.signal(signal.Signals[f"SIG{name}"], handler)
    except ValueError:
        raise BadInput(
            "only the main thread can catch signals. Make the CheckpointTimer there."
        ) from None
    except (KeyError, OSError):
        raise BadInput(
            f"the stop signal {name!r} cannot be caught. Submit with another, such as TERM."
        ) from None
    return None if earlier is signal.default_int_handler else earlier


def _time_before(protected_until: float, lead: float) -> float:
    """On the monotonic clock. Infinity if it has passed already: there is nothing to save yet."""
    left = protected_until - lead - time.time()
    return time.monotonic() + left if left > 0 else math.inf


def _seconds(name: str, duration: str | float) -> float:
    try:
        return seconds(parse_duration(duration))
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
