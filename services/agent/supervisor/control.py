"""What the agent tells a supervisor through the run's FIFO, and when the run must therefore stop.

A message is one byte, and for some kinds a payload. The kernel never splits a short write to a
FIFO, so each read gives whole messages. All times are on the boot clock, which both ends share and
nobody can set.
"""

import math
import os
import select
import signal
import struct
from enum import Enum
from io import BytesIO
from typing import NamedTuple

from tenure.services.agent.supervisor.linux import SignalPipe, boot_seconds, read_ready

# These are fractions of a lease's term. The last tenth lets processes die, and clocks drift.
KILL_AFTER = 0.9
LONGEST_GRACE = 0.25  # A longer grace would stop the run after two missed heartbeats.
STUCK_SECONDS = 1.0  # A supervisor that is still alive this long after its lease's term is killed.
LEASE_RAN_OUT = "its lease ran out"

_RENEWAL, _CONTACT, _OVER_LIMIT, _EXTENSION = b"r", b"c", b"v", b"e"
_BOOT_TIME = struct.Struct("d")
_TWO_DURATIONS = struct.Struct("dd")


class Control(Enum):
    PREEMPT = b"p"  # Send the stop signal once the minimum runtime has passed.
    STOP = b"s"  # Send the stop signal now.
    KILL = b"k"  # Kill the run, with no signal and no grace.
    END_HANG = b"h"  # Save its stacks to its log, and kill it as hung.


def encode_contact(until: float) -> bytes:
    """The scheduler heard from this host, and so will not count it as lost before this time."""
    return _CONTACT + _BOOT_TIME.pack(until)


def encode_renewal(since: float) -> bytes:
    """A lease is renewed through the FIFO, so that a full or hung disk cannot end it."""
    return _RENEWAL + _BOOT_TIME.pack(since)


def encode_over_limit(reason: str) -> bytes:
    """Fail the run for passing a limit that only the agent can measure, such as GPU memory."""
    return _OVER_LIMIT + reason.encode() + b"\n"


class RunTerms(NamedTuple):
    """A run's minimum runtime and time limit, in seconds. Its owner may lengthen both."""

    min_runtime: float = 0
    time_limit: float = math.inf


def encode_extension(terms: RunTerms) -> bytes:
    return _EXTENSION + _TWO_DURATIONS.pack(*terms)


class Lease(NamedTuple):
    """How long a run may go on after `since`, when the scheduler last confirmed it."""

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


class StopSchedule:
    """When a run gets its stop signal and when it is killed, by an order or by its lease."""

    def __init__(
        self, control: int, lease: Lease | None, contact_until: float, terms: RunTerms
    ) -> None:
        self.contact_until = contact_until
        self.terms = terms
        self.protected_from = -math.inf  # until its program starts
        self.signal_at = math.inf
        self.kill_at = math.inf
        self.abort_reason = ""  # why the run is ended, unless the scheduler asked for that
        self.limit_passed = ""  # describes the limit for which the run is killed
        self.is_out_of_memory = False
        self.is_shutting_down = False
        self._is_told_to_stop = False
        self.is_gang_hung = False
        self._control = control
        self._signals = SignalPipe(signal.SIGCHLD, signal.SIGTERM)
        self._lease: Lease | None = None  # None again once it has lapsed
        if lease:
            self._set_lease(lease)

    @property
    def sources(self) -> tuple[int, int]:
        """The files that become readable on a message, a SIGTERM or a child's exit."""
        return self._control, self._signals.fileno()

    @property
    def lapses_at(self) -> float:
        return self._lease.lapses_at if self._lease else math.inf

    @property
    def protected_until(self) -> float:
        return self.protected_from + self.terms.min_runtime if self.terms.min_runtime else 0

    @property
    def is_time_to_stop(self) -> bool:
        return boot_seconds() >= self.signal_at

    @property
    def is_only_preempted(self) -> bool:
        """Whether nothing but a preemption ends the run, so that its job will have another."""
        is_cut_short = self._is_told_to_stop or self.abort_reason or self.kill_at < math.inf
        return self.is_time_to_stop and not is_cut_short

    def update(self, has_exited: bool = False) -> None:
        """Read what has arrived, without blocking. A run that `has_exited` keeps its own ending."""
        if self._lease and boot_seconds() >= self._lease.lapses_at:
            self._lapse(self._lease, has_exited)
        self._read_messages(BytesIO(read_ready(self._control) or b""), has_exited)
        if signal.SIGTERM in self._signals.drain():
            self._apply(Control.STOP)
            self.is_shutting_down = True
            self.abort_reason = "its supervisor was told to stop, as when a host shuts down"
        if os.fstat(self._control).st_nlink == 0 and not self.abort_reason:
            self._apply(Control.KILL)  # Its folder was deleted, so no agent could ever stop it.

    def wait(self, until: float) -> None:
        """Sleep until then, or until there is something for `update` to read."""
        select.select(self.sources, (), (), max(0, until - boot_seconds()))

    def kill_within(self, seconds: float) -> None:
        self.kill_at = min(self.kill_at, boot_seconds() + seconds)

    def kill_for_limit(self, reason: str, has_exited: bool, out_of_memory: bool = False) -> None:
        """There is no grace, because other runs on the host need what this one has taken."""
        self.signal_at = self.kill_at = 0
        if not (has_exited or self.limit_passed):
            self.limit_passed, self.is_out_of_memory = reason, out_of_memory

    def abort(self, reason: str) -> None:
        """There is no signal and no grace, because a checkpoint could overwrite a later run's."""
        self.signal_at = self.kill_at = 0
        self.abort_reason = reason

    def end_lease(self) -> None:
        """Also ignore later renewals, which would set the alarm again and kill the next run."""
        self._lease = None
        signal.setitimer(signal.ITIMER_REAL, 0)

    def close(self) -> None:
        self._signals.close()

    def _read_messages(self, stream: BytesIO, has_exited: bool) -> None:
        while kind := stream.read(1):
            if kind in (_CONTACT, _RENEWAL):
                (time,) = _BOOT_TIME.unpack(stream.read(_BOOT_TIME.size))
                if kind == _CONTACT:
                    self.contact_until = max(self.contact_until, time)
                elif self._lease and time > self._lease.since:
                    self._set_lease(self._lease._replace(since=time))
            elif kind == _EXTENSION:
                longer = _TWO_DURATIONS.unpack(stream.read(_TWO_DURATIONS.size))
                self.terms = RunTerms(*map(max, self.terms, longer))
            elif kind == _OVER_LIMIT:
                self.kill_for_limit(stream.readline().decode().strip(), has_exited)
            else:
                self._apply(Control(kind))

    def _set_lease(self, lease: Lease) -> None:
        """If this process hangs past the term, SIGALRM kills it, and the launcher kills the run."""
        self._lease = lease
        left = max(0, lease.since + lease.term - boot_seconds())
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, left + STUCK_SECONDS)

    def _lapse(self, lease: Lease, has_exited: bool) -> None:
        self._lease = None
        self.signal_at = 0
        self.kill_at = min(self.kill_at, lease.kill_at)
        if not has_exited:
            self.abort_reason = LEASE_RAN_OUT

    def _apply(self, order: Control) -> None:
        if order is Control.END_HANG:
            self.is_gang_hung = True
            return
        due = self.protected_until if order is Control.PREEMPT else 0
        self.signal_at = min(self.signal_at, due)
        self._is_told_to_stop |= order is not Control.PREEMPT
        if order is Control.KILL:
            self.abort("its agent had it killed")
