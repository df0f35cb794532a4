"""When a run is to get its stop signal and its kill: by the agent's orders, or by its lease."""

import math
import os
import select
import signal
from typing import NamedTuple

from tenure.services.agent.supervisor.linux import SignalPipe, boot_seconds, read_ready
from tenure.services.agent.supervisor.run_folder import Contact, Control, decode_messages

STUCK_SECONDS = 1.0  # past the end of a lease


class StopSchedule:
    """Its times are on the boot clock."""

    def __init__(self, control: int, lease: Lease | None, contact_until: float) -> None:
        self.contact_until = contact_until
        self.protected_until = 0.0
        self.signal_at = math.inf
        self.kill_at = math.inf
        self.abandoned = ""  # why it is ended, if that was no order of the scheduler's
        self.is_shutting_down = False  # Then no exit of the run's is its own doing.
        self.overstepped = ""  # the limit that it is killed for
        self._control = control
        self._signals = SignalPipe(signal.SIGCHLD, signal.SIGTERM)
        self._lease: Lease | None = None  # until it lapses
        if lease:
            self._hold(lease)

    @property
    def sources(self) -> tuple[int, int]:
        """Files that turn readable with an order, and with the end of a child."""
        return self._control, self._signals.fileno()

    @property
    def lapses_at(self) -> float:
        return self._lease.lapses_at if self._lease else math.inf

    @property
    def is_time_to_stop(self) -> bool:
        return boot_seconds() >= self.signal_at

    def take(self, has_ended: bool = False) -> None:
        if self._lease and boot_seconds() >= self._lease.lapses_at:
            self._lapse(self._lease, has_ended)
        for message in decode_messages(read_ready(self._control) or b""):
            if isinstance(message, Control):
                self._obey(message)
            elif isinstance(message, Contact):
                self.contact_until = max(self.contact_until, message.until)
            elif isinstance(message, str):
                self.kill_for(message, has_ended)
            elif self._lease and message > self._lease.since:
                self._hold(self._lease._replace(since=message))
        if signal.SIGTERM in self._signals.take():
            self._obey(Control.STOP)
            self.is_shutting_down = True
            self.abandoned = "its supervisor was told to stop, as when a host shuts down"
        if os.fstat(self._control).st_nlink == 0 and not self.abandoned:
            self._obey(Control.KILL)  # Its folder was deleted, so no agent could ever stop it.

    def wait(self, until: float) -> None:
        """Return sooner if there is anything to take."""
        select.select(self.sources, (), (), max(0, until - boot_seconds()))

    def kill_within(self, seconds: float) -> None:
        self.kill_at = min(self.kill_at, boot_seconds() + seconds)

    def kill_for(self, limit: str, has_ended: bool) -> None:
        """With no grace, since its neighbours are short of what it has taken."""
        self.signal_at = self.kill_at = 0
        if not has_ended:
            self.overstepped = self.overstepped or limit

    def abandon(self, reason: str) -> None:
        """With no signal and no grace: a save could overwrite that of a later run."""
        self.signal_at = self.kill_at = 0
        self.abandoned = reason

    def end_lease(self) -> None:
        """For good: a late renewal would set the alarm again, and so kill the next run."""
        self._lease = None
        signal.setitimer(signal.ITIMER_REAL, 0)

    def close(self) -> None:
        self._signals.close()

    def _hold(self, lease: Lease) -> None:
        """If this process is stuck, as on a disk, the alarm kills it, and the launcher the run."""
        self._lease = lease
        left = max(0, lease.since + lease.term - boot_seconds())
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, left + STUCK_SECONDS)

    def _lapse(self, lease: Lease, has_ended: bool) -> None:
        self._lease = None
        self.signal_at = 0
        self.kill_at = min(self.kill_at, lease.kill_at)
        if not has_ended:
            self.abandoned = LEASE_RAN_OUT

    def _obey(self, order: Control) -> None:
        due = self.protected_until if order is Control.PREEMPT else 0
        self.signal_at = min(self.signal_at, due)
        if order is Control.KILL:
            self.abandon("its agent had it killed")


# MERGED: A lease: how long a run may go on since the scheduler was last known to count on it.
# MERGED:
# MERGED: Its times are on the boot clock, which the agent and the supervisor share and nobody can set.

# Parts of the term. What follows the kill is for processes to die in, and for clocks that drift.
KILL_AFTER = 0.9
LONGEST_GRACE = 0.25  # This leaves the time for two heartbeats in a row to fail.

LEASE_RAN_OUT = "its lease ran out"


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
