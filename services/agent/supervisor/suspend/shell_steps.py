"""The supervisor's side of suspending a shell. `tenure.services.shell.suspension` has the other."""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from enum import StrEnum

from tenure.services.agent.supervisor import main_process, process_tree
from tenure.services.agent.supervisor.main_process import ChildPipes
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunRequest
from tenure.services.agent.supervisor.scripts import last_line_of
from tenure.services.agent.supervisor.suspend.errors import SuspendFailed
from tenure.services.agent.supervisor.suspend.namespace import Namespace

# -E and -P keep the job's PYTHON variables and its folder from affecting the server.
SHELL_SERVER = (sys.executable, "-E", "-P", "-m", "tenure.services.shell")
STEP_PROGRAM = (*SHELL_SERVER[:-1], "tenure.services.shell.suspension")
PARK_SIGNAL = signal.SIGURG  # A server that has no handler yet ignores it.
PARKED_NAME = b"tenure-parked"


class ShellStep(StrEnum):
    """Each value is what the step does to the workspace, as a message says it."""

    SAVE = "saved"
    REMOVE = "removed"
    FETCH = "fetched"


class ShellSteps:
    """Its calls do nothing for a run that is not a shell. A `check` raises once time is up."""

    def __init__(
        self, request: RunRequest, pause: Callable[[], None], note: Callable[[str], None]
    ) -> None:
        self._note = note
        self._request = request
        self._pause = pause
        self._is_shell = tuple(request.argv[: len(SHELL_SERVER)]) == SHELL_SERVER
        self._step: int | None = None  # its pid, until it has been reaped
        self._exit_code = 0

    def park(self, namespace: Namespace, check: Callable[[], None]) -> None:
        """Return once the server has saved the shell, and has closed all that cannot be dumped."""
        while self._is_shell:
            server = next(map(namespace.find, namespace.ranks), None)
            if server is None:
                raise SuspendFailed("it has ended")
            if self._is_parked(server):
                return
            check()
            process_tree.send_signal([server.pid], PARK_SIGNAL)
            self._pause()

    def run(self, step: ShellStep, check: Callable[[], None]) -> None:
        """The step has the run's account and limits, since the job chooses its environment."""
        if not self._is_shell:
            return
        arguments = self._request.argv[len(SHELL_SERVER) :]
        request = self._request._replace(argv=[*STEP_PROGRAM, step.name, *arguments])
        problem = f"its workspace could not be {step}"
        try:
            with os.fdopen(os.memfd_create("output"), "rb") as output:
                self._step = main_process.fork(request, 0, ChildPipes(*[output.fileno()] * 3))
                self._await_step(check)
                if self._exit_code:
                    self._note(last_line_of(output))  # Only the owner may see the names of files.
                    raise SuspendFailed(problem)
        except OSError as error:
            raise SuspendFailed(f"{problem}: {error.strerror}") from error

    def record_exits(self, exit_codes: Mapping[int, int]) -> None:
        if self._step is not None and self._step in exit_codes:
            self._exit_code, self._step = exit_codes[self._step], None

    def _await_step(self, check: Callable[[], None]) -> None:
        try:
            while self._step is not None:
                check()
                self._pause()
        finally:
            if self._step is not None:
                process_tree.kill_command(self._step)

    def _is_parked(self, server: process_tree.Process) -> bool:
        """A server that was just restored is still parked, but with the tag of the earlier run."""
        tag = f"{TAG_VARIABLE}={self._request.tag}".encode()
        if tag not in process_tree.read_proc(server.pid, "environ").split(b"\0"):
            return False
        return process_tree.read_proc(server.pid, "comm").strip() == PARKED_NAME
