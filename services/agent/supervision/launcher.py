"""The launcher: a warm process that forks a supervisor for each request of its agent.

It stays for as long as any of them does. If one is killed, its run's processes fall to the
launcher, which kills them all before it lets go of the run's FIFO, and so of its GPUs.
"""

import gc
import os
import select
import signal
import socket
import traceback
from typing import NoReturn

from tenure.services.agent.supervision import process_tree
from tenure.services.agent.supervision.kernel import SignalPipe, lead_session, reap
from tenure.services.agent.supervision.run_folder import Request
from tenure.services.agent.supervision.supervisor import KILL_ROUND_SECONDS, supervise


def main(channel: int) -> None:
    """Return at once, leaving a launcher that is no descendant of the agent."""
    if os.fork():
        os._exit(0)
    lead_session("tenure-launcher")
    gc.freeze()  # so that collections in the supervisors leave the shared pages shared
    Launcher(socket.socket(fileno=channel)).run()


class Launcher:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._signals = SignalPipe(signal.SIGCHLD)
        self._poll = select.poll()
        self._poll.register(channel, select.POLLIN)
        self._poll.register(self._signals, select.POLLIN)
        self._controls: dict[int, int] = {}  # each run's FIFO, by its supervisor's pid
        self._orphaned: list[int] = []  # the FIFOs of runs whose supervisor has died

    def run(self) -> None:
        while self._channel.fileno() >= 0 or self._controls or self._orphaned:
            ready = dict(self._poll.poll(1000 * KILL_ROUND_SECONDS if self._orphaned else None))
            self._signals.take()
            self._reap()
            if self._orphaned:
                self._kill_orphans()
            if self._channel.fileno() in ready:
                self._take_request()

    def _reap(self) -> None:
        ended, _ = reap()
        for pid in ended.keys() & self._controls.keys():
            if ended[pid] == 0:
                os.close(self._controls.pop(pid))
            else:
                self._orphaned.append(self._controls.pop(pid))

    def _kill_orphans(self) -> None:
        orphans = process_tree.descendants([os.getpid()], sparing=self._controls)
        process_tree.send(orphans, signal.SIGKILL)
        while self._orphaned and not orphans:
            os.close(self._orphaned.pop())

    def _take_request(self) -> None:
        """A request is two open files. Only its supervisor reads it, since it holds secrets."""
        message, files, _, _ = socket.recv_fds(self._channel, 1, 2)
        if not message:  # The agent is gone.
            self._poll.unregister(self._channel)
            self._channel.close()
            return
        try:
            control, request = files
            self._controls[os.fork() or self._become_supervisor(control, request)] = control
            files.remove(control)
        except (OSError, ValueError):  # out of processes or files: the agent sees the FIFO close
            traceback.print_exc()
        for file in files:
            os.close(file)

    def _become_supervisor(self, control: int, request_file: int) -> NoReturn:
        try:
            lead_session("tenure-run")
            self._channel.close()
            self._signals.close()
            for other in (*self._controls.values(), *self._orphaned):
                os.close(other)
            os.set_inheritable(control, False)
            with os.fdopen(request_file, "rb") as file:
                request = Request.from_json(file.read())
            supervise(request, control)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
