"""A lease: how long a run may go on since the scheduler was last known to count on it.

Its times are on the boot clock, which the agent and the supervisor share and nobody can set.
"""

from typing import NamedTuple

# Parts of the term. What follows the kill is for processes to die in, and for clocks that drift.
KILL_AFTER = 0.9
LONGEST_GRACE = 0.25  # This leaves the time for two heartbeats in a row to fail.

RAN_OUT = "its lease ran out"


class Lease(NamedTuple):
    term: float
    grace: float
    since: float

    @property
    def kill_at(self) -> float:
        return self.since + KILL_AFTER * self.term

    @property
    def lapses_at(self) -> float:
        """When the run gets its stop signal."""
        return self.kill_at - min(self.grace, LONGEST_GRACE * self.term)
