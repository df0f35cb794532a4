"""The signs of a hang that one host sees in its part of a run.

*Progress* is output, or a call of a `CheckpointTimer`. In most gangs only one rank prints, so no
host can judge alone. Each reports what it sees, and the core judges the whole run.
"""

from enum import StrEnum

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis


class Stall(StrEnum):
    """How far a gang's host has got towards ending the run for its --stall-timeout.

    A report may be old when it is read, as after an outage. So each host must look again once it
    knows that all have stalled, and the run is ended only when all have confirmed.
    """

    NONE = "none"
    SUSPECTED = "suspected"  # This host has seen no progress for that long.
    CONFIRMED = "confirmed"  # It has still seen none, after all hosts had said so.


class Quiet(Frozen, frozen=True):
    """With the defaults, the host sees nothing amiss."""

    stall: Stall = Stall.NONE
    silent_for: Millis = 0  # If not 0, it has shown no progress for this long, which is unusual.
    longest_pause: Millis | None = None  # before that silence, if its progress had been steady
    idle_gpus: tuple[int, ...] = ()  # These have had no load for `idle_after`.
    is_resting: bool = False  # All of its GPUs here are idle, nearly so, or were a moment ago.
