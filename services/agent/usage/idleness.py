"""Judges whether a run leaves its GPUs on one host idle. It has no I/O and no clock."""

from collections.abc import Sequence

from tenure.schemas.health import Usage
from tenure.schemas.units import Millis


def is_quiet(load: int | None, settings: Usage) -> bool:
    return load is not None and load <= settings.idle_percent


class Idleness:
    """It starts from what the scheduler believes, so an agent's restart lifts no flag."""

    def __init__(self, idle: bool = False) -> None:
        self.idle = idle
        self._quiet_since: Millis | None = None

    def observe(self, now: Millis, loads: Sequence[int | None], settings: Usage) -> None:
        if not loads or not all(is_quiet(load, settings) for load in loads):
            self.idle, self._quiet_since = False, None
        elif self._quiet_since is None:
            self._quiet_since = now
        elif now - self._quiet_since >= settings.idle_after:
            self.idle = True
