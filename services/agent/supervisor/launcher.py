"""The launcher: a warm process that finds or forks a supervisor for each request of its agent.

It stays for as long as any of them does. If one is killed, its run's processes fall to the
launcher, which kills them all before it lets go of the run's FIFO, and so of its GPUs.
"""

import gc
import os
import select
import signal
import socket
import traceback
from contextlib import suppress
from typing import NamedTuple, NoReturn

from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.linux import (
    SignalPipe,
    close_all_but,
    inherited_settings,
    lead_session,
    reap,
    set_all_signals,
)
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.supervisor import KILL_ROUND_SECONDS, supervise

MAX_IDLE = 16  # supervisors, of a few MB each
ACCOUNT_BYTES = 1024


def main(channel: int) -> None:
    """Return at once, leaving a launcher that is no descendant of the agent."""
    if os.fork():
        os._exit(0)
    lead_session("tenure-launcher")
    set_all_signals(signal.SIG_DFL)  # Jobs would inherit one that the agent ignores.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python raises an error in their place.
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # so that collections in the supervisors leave the shared pages shared
    Launcher(socket.socket(fileno=channel)).run()


class _Supervisor(NamedTuple):
    """It serves one account only, since its memory may still hold an earlier run's secrets."""

    pid: int
    account: bytes
    line: socket.socket


class Launcher:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._signals = SignalPipe(signal.SIGCHLD)
        self._poll = select.poll()
        self._poll.register(channel, select.POLLIN)
        self._poll.register(self._signals, select.POLLIN)
        self._supervisors: dict[int, _Supervisor] = {}  # by the number of the line to each
        self._idle: list[_Supervisor] = []  # the longest idle first
        self._controls: dict[int, int] = {}  # each run's FIFO, by its supervisor's pid
        self._orphaned: list[int] = []  # the FIFOs of runs whose supervisor has died

    def run(self) -> None:
        while self._has_agent or self._controls or self._orphaned:
            ready = dict(self._poll.poll(1000 * KILL_ROUND_SECONDS if self._orphaned else None))
            for line in ready.keys() & self._supervisors.keys():
                self._hear(self._supervisors[line])
            if self._signals.fileno() in ready:
                self._reap()
            if self._orphaned:
                self._kill_orphans()
            if self._channel.fileno() in ready:
                self._take_request()
            while len(self._idle) > (MAX_IDLE if self._has_agent else 0):
                self._dismiss(self._idle[0])

    @property
    def _has_agent(self) -> bool:
        return self._channel.fileno() >= 0

    def _hear(self, supervisor: _Supervisor) -> None:
        with suppress(ConnectionError):
            if supervisor.line.recv(1) and supervisor.pid in self._controls:
                os.close(self._controls.pop(supervisor.pid))
                return self._idle.append(supervisor)
        return self._dismiss(supervisor)  # It has ended, and its exit code will say how.

    def _dismiss(self, supervisor: _Supervisor) -> None:
        if supervisor in self._idle:
            self._idle.remove(supervisor)
        del self._supervisors[supervisor.line.fileno()]
        self._poll.unregister(supervisor.line)
        supervisor.line.close()

    def _reap(self) -> None:
        self._signals.take()
        ended, _ = reap()
        for pid in ended.keys() & self._controls.keys():
            if ended[pid] == 0:
                os.close(self._controls.pop(pid))
            else:
                self._orphaned.append(self._controls.pop(pid))

    def _kill_orphans(self) -> None:
        supervisors = {*self._controls, *(each.pid for each in self._idle)}
        orphans = process_tree.descendants([os.getpid()], sparing=supervisors)
        process_tree.send_signal(orphans, signal.SIGKILL)
        while self._orphaned and not orphans:
            os.close(self._orphaned.pop())

    def _take_request(self) -> None:
        """A request is an account and two open files. Only its supervisor reads those."""
        account, files, _, _ = socket.recv_fds(self._channel, ACCOUNT_BYTES, 2)
        if not account:  # The agent is gone.
            self._poll.unregister(self._channel)
            self._channel.close()
            return
        try:
            control, _ = files
            self._controls[self._hand_over(account, files).pid] = control
            files.remove(control)
        except (OSError, ValueError):  # out of processes or files: the agent sees the FIFO close
            traceback.print_exc()
        for file in files:
            os.close(file)

    def _hand_over(self, account: bytes, files: list[int]) -> _Supervisor:
        for supervisor in [each for each in reversed(self._idle) if each.account == account]:
            self._idle.remove(supervisor)
            with suppress(ConnectionError):  # It was killed just now.
                socket.send_fds(supervisor.line, [b"."], files)
                return supervisor
        supervisor = self._fork(account)
        socket.send_fds(supervisor.line, [b"."], files)
        return supervisor

    def _fork(self, account: bytes) -> _Supervisor:
        ours, its = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with its:
            supervisor = _Supervisor(os.fork() or _become_supervisor(its), account, ours)
        self._supervisors[ours.fileno()] = supervisor
        self._poll.register(ours, select.POLLIN)
        return supervisor


def _become_supervisor(launcher: socket.socket) -> NoReturn:
    try:
        lead_session("tenure-run")
        signal.set_wakeup_fd(-1)
        gc.freeze()  # None of the launcher's objects may close a number that has a new use.
        close_all_but([launcher.fileno()])
        worker_loop(launcher)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


# MERGED: A supervisor's process: it takes one run after another from its launcher, for as long as asked.
# MERGED:
# MERGED: A new process costs several times what a short run does, for each page that it first writes to.


def worker_loop(launcher: socket.socket) -> None:
    """A request is two open files. The answer, a byte, says that nothing of its run is left."""
    settings = inherited_settings()  # A job may `renice` its parent, and the next must not pay.
    with suppress(ConnectionError):  # The launcher was killed.
        while files := socket.recv_fds(launcher, 1, 2)[1]:
            control, request_file = files
            os.set_inheritable(control, False)
            with open(request_file, "rb", buffering=0) as file:  # noqa: PTH123
                request = RunRequest.from_json(file.read())
            if not supervise(request, control) or inherited_settings() != settings:
                return
            os.close(control)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            launcher.send(b".")
