"""Keeps two runs of a job from executing together when the first one's host is lost.

Before the new run starts, its agent writes a marker in the job's folder for each lost host:

    .tenure-fence-CLUSTER-JOB-HOST/RUN    "run RUN has replaced the earlier runs on HOST"

A supervisor that is out of contact with the scheduler polls for a marker, and kills its run if it
finds one. Each host has its own folder of markers, so each can be removed alone. The run's number
is the name of an empty file, so a late writer cannot lower it.
"""

import ctypes
import errno
import json
import os
import signal
import stat
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.accounts import access_files_as, account_of
from tenure.services.agent.supervisor.linux import (
    boot_seconds,
    leave_signals_to_main_thread,
    system_call,
)
from tenure.services.agent.supervisor.start_errors import CannotStart

# Hosts of different releases rely on each other to keep these three times.
POLL_SECONDS = 2.0
TRUST_SECONDS = 6.0  # An old run executes for at most this long after a poll that found no marker.
WAIT_SECONDS = 8.0  # A new run starts this long after it wrote its markers.

START_AFTER_SECONDS = 0.5  # A run that ends sooner does not pay for the watcher's threads.
ENFORCE_EVERY_SECONDS = 1.0  # while the run is being frozen or killed
REPLACED = "a later run has replaced it"

_AT_FDCWD = -100
_AT_STATX_FORCE_SYNC = 0x2000
_STATX_BASIC_STATS = 0x7FF
_STATX_BYTES = 256


class Fence(NamedTuple):
    """One run's markers. Any use of the job's folder may hang, as on NFS, so use a thread."""

    folder: str
    cluster: str
    job: int
    run: int
    account: str | None  # None is the agent's own.
    lost_on: Sequence[str] = ()  # the hosts for which this run writes markers
    may_be_missing: bool = False  # A shell or a snapshot also runs on a host without the folder.

    def save(self, path: Path) -> None:
        with suppress(OSError):  # The only harm is that a later agent leaves markers behind.
            path.write_text(json.dumps(self))

    @classmethod
    def load(cls, path: Path) -> "Fence | None":
        try:
            return cls(*json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def take_account(self) -> None:
        """Make this thread, and no other, access files as the job's owner."""
        access_files_as(self.account)

    def write_markers(self) -> None:
        for host in self.lost_on:
            markers = self._markers(host)
            markers.mkdir(mode=0o755, exist_ok=True)
            # The lost host may just have removed the folder, which means that its run is gone.
            with suppress(FileNotFoundError):
                (markers / str(self.run)).touch(mode=0o644)

    def is_replaced(self, host: str) -> bool:
        """Raises OSError if the folder cannot be read."""
        try:
            _refresh(Path(self.folder))
            return any(run > self.run for run in self._marked_runs(host))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if self.may_be_missing:
                return False
            raise

    def remove_markers(self, host: str, deadline: float) -> None:
        """Past the deadline it removes nothing, as it might find the marker of a later loss."""
        _refresh(Path(self.folder))
        runs = self._marked_runs(host)
        if boot_seconds() < deadline:
            for run in runs:
                (self._markers(host) / str(run)).unlink(missing_ok=True)
            self._markers(host).rmdir()

    def _markers(self, host: str) -> Path:
        return Path(self.folder, f".tenure-fence-{self.cluster[:12]}-{self.job}-{host}")

    def _marked_runs(self, host: str) -> list[int]:
        markers = self._markers(host)
        try:
            _refresh(markers)
            # Where anyone may add a file, as in /tmp, only the owner's markers count.
            is_public = Path(self.folder).stat().st_mode & stat.S_ISVTX
            if is_public and markers.lstat().st_uid != self._owner():
                return []
            names = [path.name for path in markers.iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [int(name) for name in names if name.isascii() and name.isdigit()]

    def _owner(self) -> int:
        return os.geteuid() if self.account is None else account_of(self.account).pw_uid


def _refresh(folder: Path) -> None:
    """Make NFS ask its server. Otherwise it remembers for a minute that a name was absent."""
    result = ctypes.create_string_buffer(_STATX_BYTES)
    flags = _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS
    try:
        system_call("statx", _AT_FDCWD, os.fsencode(folder), *flags, result)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):  # Old kernels and sandboxes lack statx.
            raise
        os.close(os.open(folder, os.O_RDONLY))  # This asks too, unless the mount is `nocto`.


class FenceWatcher:
    """Watches for a marker from two threads, which do not depend on the supervisor's own.

    One polls the folder, and may hang there. The other kills the run if there is a marker, and
    freezes it while the polls fail or hang.
    """

    def __init__(
        self,
        fence: Fence | None,
        host: str,
        contact_until: Callable[[], float],
        processes: Callable[[], list[int]],
    ) -> None:
        """No marker can exist before `contact_until`. `processes` lists parents first."""
        self.is_replaced = False
        self._fence = fence
        self._host = host
        self._contact_until = contact_until
        self._processes = processes
        self._polled_at = 0.0  # when the last poll that found no marker began
        self._frozen: list[process_tree.Process] = []
        self._starts_at = boot_seconds() + START_AFTER_SECONDS
        self._enforcer: threading.Thread | None = None
        self._polled = threading.Event()
        self._closed = threading.Event()

    @property
    def must_pause(self) -> bool:
        """Whether a later run may be executing, so that this one must not be started or woken."""
        return self._fence is not None and boot_seconds() >= self._clear_at + TRUST_SECONDS

    @property
    def holds_run(self) -> bool:
        """The thaw lags behind `must_pause`, and a run that is dumped frozen is restored frozen."""
        return self.must_pause or bool(self._frozen)

    def start_if_due(self) -> None:
        if self._fence and not self._enforcer and boot_seconds() >= self._starts_at:
            threading.Thread(target=self._poll, args=[self._fence], daemon=True).start()
            self._enforcer = threading.Thread(target=self._enforce, daemon=True)
            self._enforcer.start()

    def close(self) -> None:
        self._fence = None
        self._closed.set()
        self._polled.set()
        if self._enforcer:
            self._enforcer.join()

    @property
    def _clear_at(self) -> float:
        """The latest time at which we know that there was no marker."""
        return max(self._contact_until(), self._polled_at)

    def _poll(self, fence: Fence) -> None:
        leave_signals_to_main_thread()
        while not self._take_account(fence):
            if self._closed.wait(POLL_SECONDS):
                return
        began = 0.0
        while not (self.is_replaced or self._closed.is_set()):
            if (left := max(self._clear_at, began) + POLL_SECONDS - boot_seconds()) > 0:
                self._closed.wait(left)
                continue
            began = boot_seconds()
            with suppress(OSError, ValueError, CannotStart):
                if fence.is_replaced(self._host):
                    self.is_replaced = True
                else:
                    self._polled_at = began
                self._polled.set()

    def _take_account(self, fence: Fence) -> bool:
        with suppress(OSError, CannotStart):
            fence.take_account()
            return True
        return False

    def _enforce(self) -> None:
        leave_signals_to_main_thread()
        while not self._closed.is_set():
            pause = ENFORCE_EVERY_SECONDS
            if self.is_replaced:
                process_tree.send_signal(self._processes(), signal.SIGKILL)
            elif self.must_pause:
                self._freeze()
            else:
                self._thaw()
                pause = self._clear_at + TRUST_SECONDS - boot_seconds()
            if self._polled.wait(max(0, pause)):
                self._polled.clear()

    def _freeze(self) -> None:
        """Repeat until no new child appears. A process that was stopped already stays stopped."""
        seen: set[int] = set()
        while new := [pid for pid in self._processes() if pid not in seen]:
            seen.update(new)
            for process in filter(None, map(process_tree.inspect, new)):
                if not process.is_stopped():
                    process_tree.send_signal([process.pid], signal.SIGSTOP)
                    self._frozen += [] if process in self._frozen else [process]

    def _thaw(self) -> None:
        """Children first, so that a shell never sees its command stopped."""
        while self._frozen:
            if (process := self._frozen.pop()).exists():
                process_tree.send_signal([process.pid], signal.SIGCONT)
