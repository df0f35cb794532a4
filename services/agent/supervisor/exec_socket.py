"""Tasks: the entered processes that stop with their run. Their ushers say so by their name."""

import os
import select
import socket
import traceback
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tenure.services.agent.supervisor.process_tree import Process, all_processes
from tenure.services.agent.supervisor.run_folder import RunFolder, RunRequest

USHER, USHER_OF_A_TASK = "tenure-usher", "tenure-task"


def tasks_of(supervisor: int) -> list[Process]:
    processes = all_processes()
    ushers = {p.pid for p in processes if (p.parent, p.name) == (supervisor, USHER_OF_A_TASK)}
    return [process for process in processes if process.parent in ushers]


# MERGED: A run's door: a socket in its folder, at which the supervisor forks an usher for each caller.


class ExecSocket:
    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with RunFolder(Path(request.run_folder)).door() as path:
            self._socket.bind(path)
            Path(path).chmod(0o600)
        self._socket.listen(socket.SOMAXCONN)

    def fileno(self) -> int:
        return self._socket.fileno()

    def answer(self, main: Collection[int]) -> None:
        """Let in one caller, if any waits. `main` are the run's main processes."""
        with suppress(OSError), self._socket.accept()[0] as connection:
            if not os.fork():
                self._become_usher(connection, main)

    def close(self, poll: "select.poll") -> None:
        if self.fileno() >= 0:
            poll.unregister(self)
            self._socket.close()

    def _become_usher(self, connection: socket.socket, main: Collection[int]) -> NoReturn:
        try:
            # Loaded only now: most runs are never entered.
            from tenure.services.agent.supervision.entering.usher import usher

            usher(self._request, connection, main)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
