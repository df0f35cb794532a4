"""Takes a run off its GPUs before a dump, and puts it back afterwards, through `cuda_state.py`.

CRIU has a plugin for this, but that works only with CAP_SYS_ADMIN, which it lacks for a user's job.
"""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from typing import NoReturn

from tenure.schemas.units import MiB
from tenure.services.agent.supervisor import accounts
from tenure.services.agent.supervisor.linux import close_all_but, keeping_only, set_all_signals
from tenure.services.agent.supervisor.run_folder import RunRequest, SuspendPlan
from tenure.services.agent.supervisor.scripts import last_line_of
from tenure.services.agent.supervisor.suspend.criu import CAP_SYS_PTRACE
from tenure.services.agent.supervisor.suspend.errors import SuspendFailed
from tenure.services.agent.supervisor.suspend.namespace import Namespace

PROGRAM = (sys.executable, "-E", "-P", "-m", "tenure.services.agent.supervisor.suspend.cuda_state")


class GpuSteps:
    """Its calls do nothing for a run with no real GPU. A `check` raises once time is up."""

    def __init__(self, request: RunRequest, plan: SuspendPlan, pause: Callable[[], None]) -> None:
        self.step: int | None = None  # its pid, until it has been reaped
        self._request = request
        self._plan = plan
        self._pause = pause
        self._exit_code = 0

    def unload(self, namespace: Namespace, room: MiB, check: Callable[[], None]) -> None:
        arguments = "unload", str(room), str(self._plan.gpu_memory_mib), *self._plan.gpu_uuids
        self._run(namespace, arguments, "it could not be taken off its GPUs", check)

    def reload(self, namespace: Namespace, check: Callable[[], None]) -> None:
        self._run(namespace, ("reload",), "it could not be put back on its GPUs", check)

    def record_exits(self, exit_codes: Mapping[int, int]) -> None:
        if self.step is not None and self.step in exit_codes:
            self._exit_code, self.step = exit_codes[self.step], None

    def _run(
        self,
        namespace: Namespace,
        arguments: tuple[str, ...],
        problem: str,
        check: Callable[[], None],
    ) -> None:
        if not self._plan.gpu_uuids:
            return
        self._await_step(check)  # One that ran out of time goes on: the driver cannot be stopped.
        try:
            with os.fdopen(os.memfd_create("output"), "rb") as output:
                self.step = namespace.fork_inside(lambda: self._exec(arguments, output.fileno()))
                self._await_step(check)
                if self._exit_code:
                    raise SuspendFailed(f"{problem}: {last_line_of(output) or 'no reason given'}")
        except OSError as error:
            raise SuspendFailed(f"{problem}: {error.strerror}") from error

    def _await_step(self, check: Callable[[], None]) -> None:
        while self.step is not None:
            check()
            self._pause()

    def _exec(self, arguments: tuple[str, ...], output: int) -> NoReturn:
        set_all_signals(signal.SIG_DFL)
        self._request.limits.enter()  # It must see the same GPUs as the run.
        if (account := self._request.account) is not None:  # It trusts the run as CRIU does.
            with keeping_only([CAP_SYS_PTRACE]):
                accounts.become(accounts.account_of(account))
        for stream in (1, 2):
            os.dup2(output, stream)
        close_all_but([])
        environment = {"LD_LIBRARY_PATH": self._plan.library_path}
        os.execve(PROGRAM[0], [*PROGRAM, *arguments], environment)
