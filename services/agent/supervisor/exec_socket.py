"""The supervisor's part of `tenure exec`: it listens in the run's folder, and forks helpers.

`tenure.services.agent.exec` shows the whole path of a connection.
"""

import os
import select
import socket
import traceback
from collections.abc import Collection
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from tenure.services.agent.supervisor.process_tree import Process, all_processes
from tenure.services.agent.supervisor.run_folder import RunFolder, RunRequest
from tenure.services.agent.supervisor.suspend.namespace import Namespace

HELPER_MODULE = "tenure.services.agent.supervision.entering.usher"
# A helper takes the second process name if its command is a *task*: one that gets the run's stop
# signal and grace, as those of `srun` do.
HELPER_NAME, TASK_HELPER_NAME = "tenure-exec", "tenure-task"


class ExecSocket:
    def __init__(self, request: RunRequest) -> None:
        self._request = request
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        with RunFolder(Path(request.run_folder)).exec_socket() as path:
            self._socket.bind(path)
            Path(path).chmod(0o600)
        self._socket.listen(socket.SOMAXCONN)

    def fileno(self) -> int:
        return self._socket.fileno()

    def accept(self, main_pids: Collection[int], namespace: Namespace | None) -> None:
        """Fork a helper for one connection, if any is waiting. It joins the run's namespaces."""
        with suppress(OSError), self._socket.accept()[0] as connection:
            if namespace:
                namespace.fork_inside(lambda: self._become_helper(connection, main_pids))
            elif not os.fork():
                self._become_helper(connection, main_pids)

    def close(self, poll: "select.poll") -> None:
        if self.fileno() >= 0:
            poll.unregister(self)
            self._socket.close()

    def _become_helper(self, connection: socket.socket, main_pids: Collection[int]) -> NoReturn:
        """The helper is a program built on this package. Few runs need it, so it loads only now."""
        try:
            import_module(HELPER_MODULE).usher(self._request, connection, main_pids)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)


def tasks_of(supervisor: int) -> list[Process]:
    processes = all_processes()
    helpers = {p.pid for p in processes if (p.parent, p.name) == (supervisor, TASK_HELPER_NAME)}
    return [process for process in processes if process.parent in helpers]
