"""The launcher: a small, warm process that hands each of its agent's requests to a supervisor.

It reuses an idle supervisor or forks a new one, and stays alive for as long as any of them is busy.
If a supervisor is killed, its run's processes become the launcher's children. The launcher kills
them all before it closes the run's FIFO, which tells the agent that the GPUs are free.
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
    become_subreaper,
    close_all_but,
    inherited_settings,
    reap,
    set_all_signals,
)
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.supervisor import KILL_ROUND_SECONDS, supervise

MAX_IDLE_WORKERS = 16  # Each holds a few MB.
MAX_ACCOUNT_BYTES = 1024


def main(agent: int) -> None:
    """Fork and exit at once, so that the launcher is not a descendant of the agent."""
    if os.fork():
        os._exit(0)
    become_subreaper("tenure-launcher")
    set_all_signals(signal.SIG_DFL)  # Otherwise jobs would ignore any that the agent ignores.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # The failed call raises an OSError instead.
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # A supervisor's collections then leave the pages that it shares with us alone.
    Launcher(socket.socket(fileno=agent)).run()


class _Worker(NamedTuple):
    """A supervisor's process. It serves one account, as its memory may hold a run's secrets."""

    pid: int
    account: bytes
    connection: socket.socket


class Launcher:
    def __init__(self, agent: socket.socket) -> None:
        self._agent = agent
        self._signals = SignalPipe(signal.SIGCHLD)
        self._poll = select.poll()
        self._poll.register(agent, select.POLLIN)
        self._poll.register(self._signals, select.POLLIN)
        self._workers: dict[int, _Worker] = {}  # by the file descriptor of their connection
        self._idle: list[_Worker] = []  # the longest idle first
        self._controls: dict[int, int] = {}  # each live run's FIFO, by its worker's pid
        self._orphaned: list[int] = []  # the FIFOs of runs whose worker has died

    def run(self) -> None:
        while self._has_agent or self._controls or self._orphaned:
            ready = dict(self._poll.poll(1000 * KILL_ROUND_SECONDS if self._orphaned else None))
            for file in ready.keys() & self._workers.keys():
                self._read_worker(self._workers[file])
            if self._signals.fileno() in ready:
                self._reap()
            if self._orphaned:
                self._kill_orphans()
            if self._agent.fileno() in ready:
                self._read_request()
            while len(self._idle) > (MAX_IDLE_WORKERS if self._has_agent else 0):
                self._disconnect(self._idle[0])

    @property
    def _has_agent(self) -> bool:
        return self._agent.fileno() >= 0

    def _read_request(self) -> None:
        """A request is an account and two files: the run's FIFO, and the `RunRequest`."""
        account, files, _, _ = socket.recv_fds(self._agent, MAX_ACCOUNT_BYTES, 2)
        if not account:  # The agent has exited.
            self._poll.unregister(self._agent)
            self._agent.close()
            return
        try:
            control, _ = files
            self._controls[self._dispatch(account, files).pid] = control
            files.remove(control)
        except (OSError, ValueError):  # We are out of processes or files. The FIFO closes below.
            traceback.print_exc()
        for file in files:
            os.close(file)

    def _dispatch(self, account: bytes, files: list[int]) -> _Worker:
        for worker in [each for each in reversed(self._idle) if each.account == account]:
            self._idle.remove(worker)
            with suppress(ConnectionError):  # It has just been killed.
                socket.send_fds(worker.connection, [b"."], files)
                return worker
        worker = self._fork(account)
        socket.send_fds(worker.connection, [b"."], files)
        return worker

    def _fork(self, account: bytes) -> _Worker:
        ours, its = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with its:
            worker = _Worker(os.fork() or _become_worker(its), account, ours)
        self._workers[ours.fileno()] = worker
        self._poll.register(ours, select.POLLIN)
        return worker

    def _read_worker(self, worker: _Worker) -> None:
        """A worker sends one byte when nothing of its run is left and it can take another."""
        with suppress(ConnectionError):
            if worker.connection.recv(1) and worker.pid in self._controls:
                os.close(self._controls.pop(worker.pid))
                return self._idle.append(worker)
        return self._disconnect(worker)  # It has exited, and `_reap` will see how.

    def _disconnect(self, worker: _Worker) -> None:
        if worker in self._idle:
            self._idle.remove(worker)
        del self._workers[worker.connection.fileno()]
        self._poll.unregister(worker.connection)
        worker.connection.close()

    def _reap(self) -> None:
        self._signals.drain()
        exit_codes, _ = reap()
        for pid in exit_codes.keys() & self._controls.keys():
            if exit_codes[pid] == 0:
                os.close(self._controls.pop(pid))
            else:
                self._orphaned.append(self._controls.pop(pid))

    def _kill_orphans(self) -> None:
        workers = {*self._controls, *(each.pid for each in self._idle)}
        orphans = process_tree.descendants([os.getpid()], sparing=workers)
        process_tree.send_signal(orphans, signal.SIGKILL)
        while self._orphaned and not orphans:
            os.close(self._orphaned.pop())


def _become_worker(launcher: socket.socket) -> NoReturn:
    try:
        become_subreaper("tenure-run")
        signal.set_wakeup_fd(-1)
        gc.freeze()  # Collecting one of the launcher's sockets would close a reused descriptor.
        close_all_but([launcher.fileno()])
        _worker_loop(launcher)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _worker_loop(launcher: socket.socket) -> None:
    """Supervise one run after another: a new fork's page faults cost more than a short run does."""
    settings = inherited_settings()  # A job can `renice` its parent, and the next would inherit it.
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
