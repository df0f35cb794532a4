"""A supervisor: starts one run, keeps its output, stops it when told, and records how it ended.

It needs nothing of the agent, which may die and come back at any time. A leased run it ends by
itself, unless the agent keeps renewing the lease. Any other it ends if a later run replaces it.
"""

import errno
import math
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tenure.services.agent.supervisor import cleanup, process_tree, scripts
from tenure.services.agent.supervisor.containers import was_stopped_with_daemon
from tenure.services.agent.supervisor.control import LEASE_RAN_OUT, StopSchedule
from tenure.services.agent.supervisor.exec_socket import ExecSocket
from tenure.services.agent.supervisor.fence import REPLACED, FenceWatcher
from tenure.services.agent.supervisor.limits import OVERSTEPPED, MemoryWatchdog
from tenure.services.agent.supervisor.linux import boot_seconds, reap, reaped_cpu_ms
from tenure.services.agent.supervisor.output import OutputCapture, OutputFile
from tenure.services.agent.supervisor.output_tee import FILE_CUT
from tenure.services.agent.supervisor.ranks import Ranks
from tenure.services.agent.supervisor.run_folder import (
    RunFolder,
    RunRecord,
    RunRequest,
    boot_id,
    sync_folders,
)
from tenure.services.agent.supervisor.start_errors import StartBlame

START_UP_SECONDS = 0.1  # Loading the program is not counted in its minimum runtime.
LINGER_SECONDS = 0.5  # for what outlasts the main process, such as a `tee`, to end by itself
SCRIBE_SECONDS = 30.0  # for the last of the output to reach a slow disk
KILL_ROUND_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 2.0
FILE_NOT_WHOLE = "its command succeeded, but its output file could not be written whole"


def supervise(request: RunRequest, control: int) -> bool:
    """Whether this process is as it was before, and so fit for another run."""
    folder = RunFolder(Path(request.run_folder))
    record = folder.read()._replace(
        started=True, boot=boot_id(), supervisor=os.getpid(), earlier_cpu_ms=reaped_cpu_ms()
    )
    try:
        # On the disk before the start: a run that may have started is never started again.
        folder.write(record, durable=True)
        sync_folders(folder.path, folder.path.parent)
        output = OutputFile(folder.output, request.max_output_mib, request.min_free_disk_mib)
        if request.lease and boot_seconds() >= request.lease.lapses_at:
            _keep(folder, record._replace(ending="withdrawn", detail=LEASE_RAN_OUT))
            return False
        supervisor = Supervisor(request, control, output)
        cleanup.save_cleanup(folder, request.after)
    except OSError as error:
        _keep(folder, record._replace(ending="launch_failed", detail=error.strerror or ""))
        return False
    record = cleanup.run_cleanup(folder, request.after, supervisor.see_out(record))
    if request.after:
        supervisor.kill_what_is_left()  # of those scripts
    _keep(folder, record._replace(is_silent=output.is_empty))
    supervisor.close()
    return record.ending == "exited" and not record.detail


def _keep(folder: RunFolder, record: RunRecord) -> None:
    while True:
        with suppress(OSError):  # A full copy-on-write disk refuses even a rewrite in place.
            return folder.write(record, durable=True)
        if not folder.path.exists():
            return None
        time.sleep(LONGEST_WAIT_SECONDS)


class Supervisor:
    def __init__(self, request: RunRequest, control: int, output: OutputFile) -> None:
        self._request = request
        self._orders = StopSchedule(control, request.lease, request.contact_until)
        self._ranks = Ranks(request)
        self._watchdog = MemoryWatchdog(request.limits)
        self._fence = FenceWatcher(
            request.fence, request.host, lambda: self._orders.contact_until, self._processes
        )
        self._door = ExecSocket(request)
        self._poll = select.poll()
        self._capture = OutputCapture(output, self._poll)
        for source in (*self._orders.sources, self._door):
            self._poll.register(source, select.POLLIN)
        warn_after = request.warn_after_seconds
        self._warn_at = math.inf if warn_after is None else boot_seconds() + warn_after
        self._was_warned = False
        self._started_at = boot_seconds()
        self._anything_left = True

    def see_out(self, record: RunRecord) -> RunRecord:
        """Return once nothing of the run is left."""
        fault = self._prepare_host()
        while self._fence.must_pause and not self._orders.is_time_to_stop:
            self._attend(until=boot_seconds() + LINGER_SECONDS)
        was_called_off = self._orders.is_time_to_stop
        fault = "" if was_called_off else fault or self._start()
        stopped = not (fault or was_called_off) and self._run_to_its_end()
        self.kill_what_is_left()
        self._fence.close()
        self._orders.end_lease()
        overstepped = self._orders.overstepped or self._request.limits.killed_for_memory()
        self._capture.finish(overstepped, self._ranks.scribe_code not in (0, FILE_CUT))
        if overstepped:
            return record._replace(ending="exited", exit_code=OVERSTEPPED, detail=overstepped)
        if was_called_off:
            return record._replace(ending="withdrawn", detail=self._orders.abandoned)
        if fault:
            return record._replace(ending="launch_failed", detail=fault)
        return self._with_ending(record, stopped)

    def kill_what_is_left(self) -> None:
        orders = self._orders
        self._door.close(self._poll)
        orders.kill_within(LINGER_SECONDS)
        scribe_until = boot_seconds() + SCRIBE_SECONDS
        self._reap()
        while (strays := self._ranks.tagged()) or self._anything_left:
            if boot_seconds() >= orders.kill_at:
                spared = self._ranks.scribe if boot_seconds() < scribe_until else None
                left = process_tree.descendants([os.getpid()], sparing={spared or 0})
                process_tree.send_signal(left + strays, signal.SIGKILL)
                orders.kill_at = boot_seconds() + KILL_ROUND_SECONDS
            self._attend(until=orders.kill_at)

    def close(self) -> None:
        self._orders.close()
        self._ranks.close()
        self._capture.close()

    def _processes(self) -> list[int]:
        """All but the scribe, which only copies what the run has printed already."""
        below = process_tree.descendants([os.getpid()], sparing={self._ranks.scribe or 0})
        return below + self._ranks.tagged()

    def _is_called_off(self) -> bool:
        self._orders.take()
        return self._orders.is_time_to_stop

    def _prepare_host(self) -> str:
        """What went wrong, or nothing. Any order to leave calls the site's script off."""
        before, port = self._request.before, self._request.port
        if before and (fault := scripts.run(before, self._is_called_off)):
            return fault
        return f"its port {port} is in use" if port and _is_busy(port) else ""

    def _start(self) -> str:
        self._protect()  # An order may be taken while the program loads.
        try:
            self._ranks.start(self._capture.writers, self._is_called_off)
        except OSError as error:
            return error.strerror or "its processes could not be started"
        self._protect()
        return ""

    def _protect(self) -> None:
        if protection := self._request.min_runtime_seconds:
            self._orders.protected_until = boot_seconds() + protection + START_UP_SECONDS

    def _run_to_its_end(self) -> bool:
        """Whether it was stopped. When one rank fails by itself, the others are stopped too."""
        while self._ranks.exit_code is None:
            if self._fence.must_pause and boot_seconds() < self._orders.kill_at:
                self._attend(until=boot_seconds() + LINGER_SECONDS)  # A signal would wake it.
                continue
            if self._orders.is_time_to_stop:
                break
            if boot_seconds() >= self._warn_at:
                self._warn_at = math.inf
                self._was_warned = self._ranks.warn() and self._request.reports_warning
            self._attend(until=min(self._orders.signal_at, self._warn_at))
        stopped = self._ranks.exit_code is None
        if (stopped or self._ranks.any_running) and boot_seconds() < self._orders.kill_at:
            self._give_grace()
        return stopped

    def _give_grace(self) -> None:
        orders = self._orders
        orders.kill_within(self._request.grace_seconds)
        for wave in self._ranks.stop():
            while not all(each.has_ended() for each in wave):
                if boot_seconds() >= orders.kill_at:
                    return
                self._attend(until=min(orders.kill_at, boot_seconds() + LINGER_SECONDS))

    def _with_ending(self, record: RunRecord, stopped: bool) -> RunRecord:
        is_shutdown = not stopped and self._was_ended_by_shutdown()
        code, abandoned = self._ranks.exit_code, self._orders.abandoned
        if is_shutdown or (abandoned and (stopped or code)):
            detail = abandoned or SHUTTING_DOWN
            return record._replace(ending="vanished", detail=detail)
        ending = "stopped" if stopped else "warned" if self._was_warned else "exited"
        if (ending, code) == ("exited", 0) and self._ranks.scribe_code:
            return record._replace(ending=ending, exit_code=FILE_CUT, detail=FILE_NOT_WHOLE)
        fault = self._ranks.start_fault(self._is_called_off)
        if fault and fault.blame is not StartBlame.JOB and not stopped:
            # A code says that the job may be at fault: it fails with that, if no host starts it.
            ending, code = "launch_failed", code if fault.blame is StartBlame.EITHER else None
        return record._replace(ending=ending, exit_code=code, detail=fault.detail if fault else "")

    def _was_ended_by_shutdown(self) -> bool:
        orders, ran_seconds = self._orders, boot_seconds() - self._started_at
        until = boot_seconds() + settle_seconds(ran_seconds)
        request, code = self._request, self._ranks.exit_code
        if request.container and was_stopped_with_daemon(request.container, code, request.account):
            return True
        if is_under_way(request.systemctl, ran_seconds):
            return True
        while not orders.is_shutting_down and boot_seconds() < until:
            orders.wait(until)
            orders.take(has_ended=True)
        orders.take(has_ended=True)
        return orders.is_shutting_down

    def _attend(self, until: float) -> None:
        """Wait for anything to happen, and take note of it."""
        until = min(until, self._orders.lapses_at, self._watchdog.due)
        self._poll.poll(1000 * max(0, min(until - boot_seconds(), LONGEST_WAIT_SECONDS)))
        self._capture.take()
        has_ended = self._ranks.exit_code is not None
        self._door.answer(self._ranks.pids)
        self._orders.take(has_ended)
        if limit := self._watchdog.look():
            self._orders.kill_for(limit, has_ended)
        self._reap()
        self._fence.start_if_due()
        if self._fence.is_replaced and self._orders.abandoned != REPLACED:
            self._orders.abandon(REPLACED)

    def _reap(self) -> None:
        ended, self._anything_left = reap()
        self._ranks.note_ended(ended)


def _is_busy(port: int) -> bool:
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


# MERGED: Tells an exit that a shutdown caused from the end of a job's work.
# MERGED:
# MERGED: A shutdown sends SIGTERM to a run's processes and to their supervisor in any order, and many
# MERGED: programs exit with 0 on it. So an exit counts only if no sign of a shutdown follows it.

SHUTTING_DOWN = "its host or its container runtime was shutting down"

# The wait is a part of the run's length, so that short runs lose no speed to it.
SETTLE_PART = 0.02
SHORTEST_SETTLE_SECONDS = 0.002
LONGEST_SETTLE_SECONDS = 1.0
ASK_AFTER_SECONDS = 1.0  # For a shorter run, asking systemd would cost more than its launch.
ANSWER_SECONDS = 5.0


def settle_seconds(ran_seconds: float) -> float:
    """How long a supervisor waits for a SIGTERM of its own, once its run has exited."""
    wait = min(SETTLE_PART * ran_seconds, LONGEST_SETTLE_SECONDS)
    return wait if wait >= SHORTEST_SETTLE_SECONDS else 0


def is_under_way(systemctl: str, ran_seconds: float) -> bool:
    """systemd stops scopes, Docker and the network long before it signals what is left."""
    if systemctl and ran_seconds >= ASK_AFTER_SECONDS:
        with suppress(OSError, subprocess.TimeoutExpired):
            asked = [systemctl, "is-system-running"]
            answer = subprocess.run(asked, capture_output=True, timeout=ANSWER_SECONDS)
            return answer.stdout.strip() == b"stopping"
    return False
