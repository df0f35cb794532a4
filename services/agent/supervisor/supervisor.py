"""A supervisor: starts one run, keeps its output, stops it when told, and records how it ended.

It does not depend on the agent, which may die and restart at any time. Without one, it ends a
leased run when the lease lapses, and any other run when a later run of the job has replaced it.
"""

import errno
import os
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tenure.schemas.times import wall_clock
from tenure.schemas.units import format_seconds
from tenure.services.agent.supervisor import process_tree, scripts
from tenure.services.agent.supervisor.accelerate import LoneCopyWatchdog
from tenure.services.agent.supervisor.cleanup import run_cleanup, save_cleanup
from tenure.services.agent.supervisor.containers import was_stopped_with_daemon
from tenure.services.agent.supervisor.control import LEASE_RAN_OUT, StopSchedule
from tenure.services.agent.supervisor.exec_socket import ExecSocket
from tenure.services.agent.supervisor.extension import LimitWarning, ProtectionNotice
from tenure.services.agent.supervisor.fence import REPLACED, FenceWatcher
from tenure.services.agent.supervisor.hangs import stacks
from tenure.services.agent.supervisor.hangs.progress import ProgressWatch
from tenure.services.agent.supervisor.limits import OVER_LIMIT_CODE, MemoryWatchdog
from tenure.services.agent.supervisor.linux import boot_seconds, reap, reaped_cpu_ms
from tenure.services.agent.supervisor.output import OutputCapture, OutputFile, OutputKind
from tenure.services.agent.supervisor.output_tee import FILE_INCOMPLETE_CODE
from tenure.services.agent.supervisor.ranks import Ranks
from tenure.services.agent.supervisor.run_folder import (
    RunFolder,
    RunRecord,
    RunRequest,
    boot_id,
    sync_folders,
)
from tenure.services.agent.supervisor.saving import SavingEvidence
from tenure.services.agent.supervisor.start_errors import StartBlame
from tenure.services.agent.supervisor.suspend.suspender import Suspender

START_UP_SECONDS = 0.1  # The time to load the program is not counted in its minimum runtime.
LINGER_SECONDS = 0.5  # A process that outlives the main one, such as `tee`, has this long to end.
TEE_SECONDS = 30.0  # The last of the output has this long to reach an --output file on a slow disk.
KILL_ROUND_SECONDS = 0.1
LONGEST_WAIT_SECONDS = 2.0
PAUSE_SECONDS = 0.01

# After an exit, a supervisor waits to see whether the host is shutting down. The wait is a fraction
# of the run's length, so that short runs lose no speed to it.
SETTLE_FRACTION = 0.02
SHORTEST_SETTLE_SECONDS = 0.002
LONGEST_SETTLE_SECONDS = 1.0
ASK_SYSTEMD_AFTER_SECONDS = 1.0  # For a shorter run, asking would cost more than the launch did.
SYSTEMD_TIMEOUT_SECONDS = 5.0

SHUTTING_DOWN = "its host or its container runtime was shutting down"
FILE_INCOMPLETE = "its command succeeded, but its output file could not be written whole"


def supervise(request: RunRequest, control: int) -> bool:
    """Take one run from start to end. Returns whether this process may be reused for another."""
    folder = RunFolder(Path(request.run_folder))
    record = folder.read()._replace(
        started=True, boot=boot_id(), supervisor=os.getpid(), earlier_cpu_ms=reaped_cpu_ms()
    )
    try:
        # Record the start before making it, so that a run is never started twice.
        folder.write(record, durable=True)
        sync_folders(folder.path, folder.path.parent)
        output = OutputFile(folder.output, request.max_output_mib, request.min_free_disk_mib)
        if request.lease and boot_seconds() >= request.lease.lapses_at:
            _record_ending(folder, record._replace(ending="withdrawn", detail=LEASE_RAN_OUT))
            return False
        supervisor = Supervisor(request, control, output)
        save_cleanup(folder, request.after)
    except OSError as error:
        _record_ending(folder, record._replace(ending="launch_failed", detail=error.strerror or ""))
        return False
    record = run_cleanup(folder, request.after, supervisor.run(record))
    if request.after:
        supervisor.kill_remaining()  # The cleanup scripts may have left processes behind.
    _record_ending(folder, record._replace(is_silent=output.is_empty))
    supervisor.close()
    return record.ending == "exited" and not record.detail


def _record_ending(folder: RunFolder, record: RunRecord) -> None:
    """Keep trying, because a full copy-on-write disk refuses even a rewrite in place."""
    while True:
        with suppress(OSError):
            return folder.write(record, durable=True)
        if not folder.path.exists():
            return None
        time.sleep(LONGEST_WAIT_SECONDS)


class Supervisor:
    def __init__(self, request: RunRequest, control: int, output: OutputFile) -> None:
        self._request = request
        self._stop = StopSchedule(control, request.lease, request.contact_until, request.terms)
        self._watchdog = MemoryWatchdog(request.limits)
        self._fence = FenceWatcher(
            request.fence, request.host, lambda: self._stop.contact_until, self._processes
        )
        self._saving = SavingEvidence(self._processes)
        self._output = output
        self._exec_socket = ExecSocket(request)
        self._poll = select.poll()
        self._capture = OutputCapture(output, self._poll)
        self._suspender = request.suspend and Suspender(
            request, request.suspend, self._stop, self._poll, self._pause, self._capture.note
        )
        self._ranks = Ranks(request, self._suspender)
        self._lone_copies = LoneCopyWatchdog(request.has_peers, self._ranks.processes)
        for source in (*self._stop.sources, self._exec_socket):
            self._poll.register(source, select.POLLIN)
        self._warning = LimitWarning(request, self._stop)
        self._protection_notice = ProtectionNotice(self._stop, self._processes)
        self._was_warned = False
        self._has_stalled = False
        self._has_leader_succeeded = False  # here, by itself
        self._started_at = boot_seconds()
        self._has_children = True

    def run(self, record: RunRecord) -> RunRecord:
        """Return the record with the run's ending, once none of its processes is left."""
        stop = self._stop
        for note in self._request.notes:
            self._capture.note(note)
        failure = self._prepare_host()
        if self._suspender and not failure:
            self._suspender.fetch_image()
        while self._fence.must_pause and not stop.is_time_to_stop:
            self._wait(until=boot_seconds() + LINGER_SECONDS)
        is_withdrawn = stop.is_time_to_stop
        failure = "" if is_withdrawn else failure or self._start()
        is_withdrawn |= bool(failure) and stop.is_time_to_stop  # as when a restore is called off
        was_stopped = not (failure or is_withdrawn) and self._run_until_exit_or_stop()
        record = record._replace(ended=self._ranks.failed_at or wall_clock())
        self.kill_remaining()
        self._fence.close()
        stop.end_lease()
        if not stop.limit_passed and (oom_kill := self._request.limits.describe_oom_kill()):
            stop.limit_passed, stop.is_out_of_memory = oom_kill, True
        was_tee_killed = self._ranks.tee_exit_code not in (0, FILE_INCOMPLETE_CODE)
        self._capture.finish(stop.limit_passed, was_tee_killed)
        record = self._with_evidence_of_saving(record)
        if stop.limit_passed:
            record = record._replace(
                ending="exited", exit_code=OVER_LIMIT_CODE, stalled=self._has_stalled
            )
            return record._replace(detail=stop.limit_passed, out_of_memory=stop.is_out_of_memory)
        if is_withdrawn:
            return record._replace(ending="withdrawn", detail=stop.abort_reason)
        if failure:
            return record._replace(ending="launch_failed", detail=failure)
        return self._with_ending(record, was_stopped)

    def kill_remaining(self) -> None:
        """Give the processes that are left a moment to end, and then kill until there are none."""
        stop = self._stop
        self._exec_socket.close(self._poll)
        stop.kill_within(LINGER_SECONDS)
        spare_tee_until = boot_seconds() + TEE_SECONDS
        self._reap()
        while (in_containers := self._ranks.in_containers()) or self._has_children:
            if boot_seconds() >= stop.kill_at:
                spared = self._ranks.tee_pid if boot_seconds() < spare_tee_until else None
                left = process_tree.descendants([os.getpid()], sparing={spared or 0})
                process_tree.send_signal(left + in_containers, signal.SIGKILL)
                stop.kill_at = boot_seconds() + KILL_ROUND_SECONDS
            self._wait(until=stop.kill_at)

    def close(self) -> None:
        self._stop.close()
        self._ranks.close()
        if self._suspender:
            self._suspender.close()
        self._capture.close()

    def _prepare_host(self) -> str:
        """Run the site's `before` script, and check the ports. Returns what went wrong, or ""."""
        before, ports = self._request.before, (self._request.port, *self._request.other_ports)
        if before and (failure := scripts.run(before, self._is_cancelled)):
            return failure
        taken = next((port for port in ports if port and _is_port_in_use(port)), None)
        return f"its port {taken} is in use" if taken else ""

    def _start(self) -> str:
        """Start the main processes. Returns what went wrong, or ""."""
        self._start_protection()  # A preemption may arrive while the program is loading.
        try:
            self._ranks.start(self._capture.writers, self._is_cancelled)
        except OSError as error:
            return error.strerror or "its processes could not be started"
        self._start_protection()
        self._saving.start_counting()
        return ""

    def _start_protection(self) -> None:
        self._stop.protected_from = boot_seconds() + START_UP_SECONDS

    def _run_until_exit_or_stop(self) -> bool:
        """Returns whether the run was stopped. If one rank fails, the others are stopped too."""
        progress = ProgressWatch(self._request, self._output, self._saving.timer_called_at)
        while self._ranks.exit_code is None:
            if self._is_frozen:
                # The run is frozen, and sending it any signal would wake it.
                self._wait(until=boot_seconds() + LINGER_SECONDS)
                progress.update(was_frozen=True)
                continue
            if self._stop.is_time_to_stop:
                break
            progress.update()
            self._protection_notice.update()
            if progress.must_end_run or self._stop.is_gang_hung:
                self._end_hang()
                break
            if boot_seconds() >= self._warning.due:
                self._warning.mark_sent()
                self._was_warned = self._ranks.warn() and self._request.reports_warning
            self._wait(until=min(self._stop.signal_at, self._warning.due, progress.due))
            self._note_leader()
        was_stopped = self._ranks.exit_code is None
        if was_stopped:
            self._saving.look_before_stop()
            if self._suspend():
                return True
            while self._is_frozen:  # The fence may have frozen it during a dump that failed.
                self._wait(until=boot_seconds() + LINGER_SECONDS)
            was_stopped = self._ranks.exit_code is None  # It may have ended during a failed dump.
        if (was_stopped or self._ranks.any_running) and boot_seconds() < self._stop.kill_at:
            self._stop_with_grace()
        return was_stopped

    def _note_leader(self) -> None:
        """The other roles here go on, since the leader may still need them on its other hosts."""
        if self._ranks.has_leader_succeeded and not (
            self._was_warned or self._has_leader_succeeded
        ):
            with suppress(OSError):  # The next turn tries again.
                RunFolder(Path(self._request.run_folder)).leader_succeeded.touch()
                self._has_leader_succeeded = True

    @property
    def _is_frozen(self) -> bool:
        return self._fence.holds_run and boot_seconds() < self._stop.kill_at

    def _end_hang(self) -> None:
        """There is no stop signal: a hung program that catches it would only use up its grace."""
        for text in stacks.freeze_and_describe(self._request, self._processes, self._is_cancelled):
            self._output.write(OutputKind.STDERR, text)
        timeout = format_seconds(self._request.stall_seconds or 0)
        reason = (
            f"it hung, with no progress for {timeout} (--stall-timeout); its log has its stacks"
        )
        self._has_stalled = not self._stop.limit_passed
        self._stop.kill_for_limit(reason, has_exited=False)

    def _suspend(self) -> bool:
        """Returns whether the run was dumped, and so needs no stop signal."""
        suspender = self._suspender
        if suspender is None or not self._stop.is_only_preempted:
            return False
        if self._saving.used_timer and not suspender.plan.always:
            return False
        return suspender.dump()

    def _stop_with_grace(self) -> None:
        stop = self._stop
        stop.kill_within(self._request.grace_seconds)
        for wave in self._ranks.stop():
            while not all(each.has_ended() for each in wave):
                if boot_seconds() >= stop.kill_at:
                    return
                self._wait(until=min(stop.kill_at, boot_seconds() + LINGER_SECONDS))

    def _with_evidence_of_saving(self, record: RunRecord) -> RunRecord:
        # A daemon reaps its containers' processes, so their counts never reach us.
        is_counted = self._request.container is None
        namespace = self._ranks.namespace
        explained = self._output.total_bytes + (namespace.own_bytes if namespace else 0)
        wrote_nothing = is_counted and self._saving.wrote_only(explained)
        return record._replace(used_timer=self._saving.used_timer, wrote_nothing=wrote_nothing)

    def _with_ending(self, record: RunRecord, was_stopped: bool) -> RunRecord:
        is_shutdown = not was_stopped and self._was_ended_by_shutdown()
        code = self._ranks.exit_code_at_stop if was_stopped else self._ranks.exit_code
        abort_reason = self._stop.abort_reason
        if is_shutdown or (abort_reason and (was_stopped or code)):
            return record._replace(ending="vanished", detail=abort_reason or SHUTTING_DOWN)
        if self._has_leader_succeeded:  # How the other roles ended is of no account.
            was_stopped, code = False, 0
        if self._suspender and self._suspender.is_suspended:
            return record._replace(ending="stopped")  # It has not exited, so it has no exit code.
        ending = "stopped" if was_stopped else "warned" if self._was_warned else "exited"
        if (ending, code) == ("exited", 0) and self._ranks.tee_exit_code:
            code, detail = FILE_INCOMPLETE_CODE, FILE_INCOMPLETE
            return record._replace(ending=ending, exit_code=code, detail=detail)
        failure = self._ranks.start_failure(self._is_cancelled) if code else None
        blame, detail = failure or (StartBlame.JOB, "")
        if code and not was_stopped and (role := self._ranks.failed_role):
            detail = ", ".join(filter(None, (f"in the role {role}", detail)))
        if blame is not StartBlame.JOB and not was_stopped:
            # The code is kept if the job may be to blame. It fails with it if no host can start it.
            ending, code = "launch_failed", code if blame is StartBlame.EITHER else None
        return record._replace(ending=ending, exit_code=code, detail=detail)

    def _was_ended_by_shutdown(self) -> bool:
        """A shutdown sends SIGTERM to a run and to its supervisor in any order, and many programs
        exit with 0 on it. So an exit counts only if no sign of a shutdown follows it.
        """
        stop, request, code = self._stop, self._request, self._ranks.exit_code
        ran_seconds = boot_seconds() - self._started_at
        settle = min(SETTLE_FRACTION * ran_seconds, LONGEST_SETTLE_SECONDS)
        until = boot_seconds() + (settle if settle >= SHORTEST_SETTLE_SECONDS else 0)
        if request.container and was_stopped_with_daemon(request.container, code, request.account):
            return True
        if ran_seconds >= ASK_SYSTEMD_AFTER_SECONDS and _is_systemd_stopping(request.systemctl):
            return True
        while not stop.is_shutting_down and boot_seconds() < until:
            stop.wait(until)
            stop.update(has_exited=True)
        stop.update(has_exited=True)
        return stop.is_shutting_down

    def _wait(self, until: float) -> None:
        """One turn of the event loop: sleep until then or until anything happens, and handle it."""
        until = min(until, self._stop.lapses_at, self._watchdog.due, self._lone_copies.due)
        self._poll.poll(1000 * max(0, min(until - boot_seconds(), LONGEST_WAIT_SECONDS)))
        self._capture.copy()
        has_exited = self._ranks.exit_code is not None
        self._exec_socket.accept(self._ranks.pids, self._ranks.namespace)
        self._stop.update(has_exited)
        if excess := self._watchdog.check():
            self._stop.kill_for_limit(excess, has_exited, out_of_memory=True)
        if fault := self._lone_copies.check():
            self._stop.kill_for_limit(fault, has_exited)
        self._reap()
        self._watch_fence()

    def _pause(self) -> None:
        """A short turn during a dump or a restore. Nothing enters the run, or measures it."""
        self._stop.wait(until=boot_seconds() + PAUSE_SECONDS)
        self._capture.copy()
        self._stop.update()
        self._reap()
        self._watch_fence()

    def _watch_fence(self) -> None:
        self._fence.start_if_due()
        if self._fence.is_replaced and self._stop.abort_reason != REPLACED:
            self._stop.abort(REPLACED)

    def _reap(self) -> None:
        own = self._ranks.tee_pid, *(self._suspender.helpers if self._suspender else ())
        exit_codes, self._has_children = reap(
            lambda pid: self._saving.count_reaped(is_of_run=pid not in own)
        )
        self._ranks.record_exits(exit_codes)
        if self._suspender:
            self._suspender.record_exits(exit_codes)

    def _is_cancelled(self) -> bool:
        self._stop.update()
        return self._stop.is_time_to_stop

    def _processes(self) -> list[int]:
        """The run's processes but for the tee, which only copies what was printed already."""
        below = process_tree.descendants([os.getpid()], sparing={self._ranks.tee_pid or 0})
        return below + self._ranks.in_containers()


def _is_port_in_use(port: int) -> bool:
    try:
        socket.create_server(("", port)).close()
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


def _is_systemd_stopping(systemctl: str) -> bool:
    """systemd stops scopes, Docker and the network long before it signals the other processes."""
    if systemctl:
        with suppress(OSError, subprocess.TimeoutExpired):
            argv = [systemctl, "is-system-running"]
            result = subprocess.run(argv, capture_output=True, timeout=SYSTEMD_TIMEOUT_SECONDS)
            return result.stdout.strip() == b"stopping"
    return False
