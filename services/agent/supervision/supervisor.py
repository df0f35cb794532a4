"""A supervisor: starts one run, keeps its output, stops it when told, and records how it ended.

It needs nothing of the agent, which may die and come back at any time. A leased run it ends by
itself, unless the agent keeps renewing the lease.
"""

import math
import os
import select
import signal
import time
from contextlib import suppress
from pathlib import Path

from tenure.services.agent.supervision import main_process, process_tree
from tenure.services.agent.supervision.kernel import SignalPipe, boot_seconds, read_ready, reap
from tenure.services.agent.supervision.lease import RAN_OUT, Lease
from tenure.services.agent.supervision.output import OutputFile
from tenure.services.agent.supervision.run_folder import (
    Control,
    Record,
    Request,
    RunFolder,
    boot_id,
    messages_in,
)
from tenure.services.agent.supervision.slot import sync_folders

START_UP_SECONDS = 0.1  # Loading the program is not counted in its minimum runtime.
LINGER_SECONDS = 0.5  # for what outlasts the main process, such as a `tee`, to end by itself
KILL_ROUND_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 2.0
STUCK_SECONDS = 1.0  # past the end of a lease
MAX_PIPE_BYTES = 1024 * 1024  # the most that a job can make its pipe hold


def supervise(request: Request, control: int) -> None:
    folder = RunFolder(Path(request.run_folder))
    record = folder.read()._replace(started=True, boot=boot_id(), supervisor=os.getpid())
    try:
        # On the disk before the fork: a run that may have started is never started again.
        folder.write(record, durable=True)
        sync_folders(folder.path, folder.path.parent)
        output = OutputFile(folder.output)
        if request.lease and boot_seconds() >= request.lease.lapses_at:
            return _keep(folder, record._replace(ending="withdrawn", detail=RAN_OUT))
        supervisor = Supervisor(request, control, output)
    except OSError as error:
        record = record._replace(ending="launch_failed", detail=error.strerror or "")
    else:
        record = supervisor.see_out(record)
    return _keep(folder, record)


def _keep(folder: RunFolder, record: Record) -> None:
    while folder.path.exists():
        with suppress(OSError):  # A full copy-on-write disk refuses even a rewrite in place.
            return folder.write(record, durable=True)
        time.sleep(LONGEST_WAIT_SECONDS)
    return None


class Supervisor:
    def __init__(self, request: Request, control: int, output: OutputFile) -> None:
        self._control = control
        self._output = output
        self._signals = SignalPipe(signal.SIGCHLD, signal.SIGTERM)
        self._pipe, self._details, self._main = _start(request)
        self._poll = select.poll()
        for source in (control, self._signals, self._pipe):
            self._poll.register(source, select.POLLIN)

        protection = request.min_runtime_seconds and request.min_runtime_seconds + START_UP_SECONDS
        self._protected_until = boot_seconds() + protection
        self._grace = request.grace_seconds
        self._signal_at = math.inf
        self._kill_at = math.inf
        self._exit_code: int | None = None
        self._anything_left = True
        self._abandoned = ""  # why it is ended, if that was no order of the scheduler's
        self._lease: Lease | None = None  # until it lapses
        if request.lease:
            self._hold(request.lease)

    def see_out(self, record: Record) -> Record:
        """Return once nothing of the run is left."""
        self._wait_for_exit_or_order()
        stopped = self._exit_code is None
        if stopped:
            self._give_grace()
        self._kill_what_is_left()
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._output.write(read_ready(self._pipe, MAX_PIPE_BYTES) or b"")
        self._output.close()
        if self._abandoned and (stopped or self._exit_code):
            return record._replace(ending="vanished", detail=self._abandoned)
        detail = (read_ready(self._details) or b"").decode()
        ending = "stopped" if stopped else "exited"
        return record._replace(ending=ending, exit_code=self._exit_code, detail=detail)

    def _wait_for_exit_or_order(self) -> None:
        while self._exit_code is None and boot_seconds() < self._signal_at:
            self._attend(until=self._signal_at)

    def _give_grace(self) -> None:
        """A shell may die of the signal at once, so wait for all that got it."""
        main = process_tree.inspect(self._main)
        if main is None or boot_seconds() >= self._kill_at:
            return
        signalled = process_tree.send_stop_signal(main)
        self._kill_at = min(self._kill_at, boot_seconds() + self._grace)
        while boot_seconds() < self._kill_at and any(each.exists() for each in signalled):
            self._attend(until=self._kill_at)

    def _kill_what_is_left(self) -> None:
        self._kill_at = min(self._kill_at, boot_seconds() + LINGER_SECONDS)
        while self._anything_left:
            if boot_seconds() >= self._kill_at:
                process_tree.send(process_tree.descendants([os.getpid()]), signal.SIGKILL)
                self._kill_at = boot_seconds() + KILL_ROUND_SECONDS
            self._attend(until=self._kill_at)

    def _attend(self, until: float) -> None:
        """Wait for anything to happen, and take note of it."""
        until = min(until, self._lease.lapses_at if self._lease else math.inf)
        self._poll.poll(1000 * max(0, min(until - boot_seconds(), LONGEST_WAIT_SECONDS)))
        data = read_ready(self._pipe)
        if data:
            self._output.write(data)
        elif data is not None:
            with suppress(KeyError):
                self._poll.unregister(self._pipe)
        if self._lease and boot_seconds() >= self._lease.lapses_at:
            self._lapse(self._lease)
        for message in messages_in(read_ready(self._control) or b""):
            if isinstance(message, Control):
                self._obey(message)
            elif self._lease and message > self._lease.since:
                self._hold(self._lease._replace(since=message))
        if signal.SIGTERM in self._signals.take():
            self._obey(Control.STOP)
            self._abandoned = "its supervisor was told to stop, as when a host shuts down"
        if os.fstat(self._control).st_nlink == 0 and not self._abandoned:
            self._obey(Control.KILL)  # Its folder was deleted, so no agent could ever stop it.
        ended, self._anything_left = reap()
        if self._exit_code is None:
            self._exit_code = ended.get(self._main)

    def _hold(self, lease: Lease) -> None:
        """If this process is stuck, as on a disk, the alarm kills it, and the launcher the run."""
        self._lease = lease
        left = max(0, lease.since + lease.term - boot_seconds())
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, left + STUCK_SECONDS)

    def _lapse(self, lease: Lease) -> None:
        self._lease = None
        self._signal_at = 0
        self._kill_at = min(self._kill_at, lease.kill_at)
        if self._exit_code is None:
            self._abandoned = RAN_OUT

    def _obey(self, order: Control) -> None:
        due = self._protected_until if order is Control.PREEMPT else 0
        self._signal_at = min(self._signal_at, due)
        if order is Control.KILL:
            self._kill_at = 0
            self._abandoned = "its agent had it killed"


def _start(request: Request) -> tuple[int, int, int]:
    """The pipes of the main process's output and details, and its pid."""
    (output, its_output), (details, its_details) = os.pipe(), os.pipe()
    pid = main_process.start(request, its_output, its_details)
    for ours, its in ((output, its_output), (details, its_details)):
        os.set_blocking(ours, False)
        os.close(its)
    return output, details, pid
