"""The calls that enter a running job: to run a command, send a signal, or reach a port or a shell.

    with EnteringClient.for_job(812).enter(812, ["nvidia-smi"], host="h100-4") as process:
        process.end_input()
        for stream, data in process.output():
            os.write(stream, data)
        code = process.wait()

This file belongs in `exec/`, but an `srun` of 0.1.0 that runs through an upgrade imports
`EnteringClient` and `Terminal` from here when it first reaches another host. Such a process still
holds 0.1.0's `errors`, `notation`, `jobs` and more of `tenure.schemas`, so nothing that this file
imports may need newer ones. That is why it does not build on `Client`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from tenure.schemas.http.exec import RUN_CA_FILE, RUN_TOKEN, RUN_URL, Ticket
from tenure.schemas.notation import JobId
from tenure.schemas.system.run_variables import current_variables
from tenure.services.client import blocking
from tenure.services.client.base import BlockingClient, request
from tenure.services.client.exec.process import RelaySocket, RemoteProcess
from tenure.services.client.exec.terminal import TerminalSize as Terminal
from tenure.services.client.names import id_of
from tenure.services.client.own_job import own_reference, resolve_own_id


class EnteringClient(BlockingClient):
    """In each call, `host` is one of the run's hosts or roles, and by default its first host.

    Its calls raise `Denied` unless the job is the caller's, `Conflict` if it is not running,
    `BadInput` if the host refuses, and `Unavailable` if the host cannot be reached.
    """

    @classmethod
    def for_job(cls, job: JobId) -> Self:
        """A client for that job. Inside the job it uses the run's token, and not the home's."""
        variables = current_variables()
        if resolve_own_id(job) != own_reference() or RUN_TOKEN not in variables:
            return cls()
        return cls(variables[RUN_URL], variables[RUN_TOKEN], ca_file=variables.get(RUN_CA_FILE))

    def enter(
        self,
        job: JobId,
        command: Sequence[str],
        *,
        host: str | None = None,
        variables: Mapping[str, str | None] | None = None,
        folder: str | None = None,
        terminal: Terminal | None = None,
        stop_with_run: bool = False,
    ) -> RemoteProcess:
        """Start a process with the job's account, environment, folder and confinement.

        `variables` are set on top of the job's, and None unsets one. With a `terminal` all its
        output is standard output. With `stop_with_run` it gets the run's stop signal and grace.
        Either way it dies with the run. A program that cannot be started says why on its standard
        error, and exits with 126 or 127. It outlasts a restart of the API or the agent.
        """
        opening = {
            "wish": "execute",
            "argv": list(command),
            "variables": dict(variables or {}),
            "folder": folder,
            "terminal": terminal,
            "stop_with_run": stop_with_run,
        }
        return self._open(job, host, opening)

    def signal(
        self,
        job: JobId,
        number: int,
        *,
        host: str | None = None,
        main: bool = True,
        tasks: bool = False,
    ) -> None:
        """Signal the run's `main` process on a host, or its `tasks`: those with `stop_with_run`."""
        opening = {"wish": "signal", "number": int(number), "main": main, "tasks": tasks}
        self._open(job, host, opening).close()

    def connect(self, job: JobId, port: int, *, host: str | None = None) -> RemoteProcess:
        """A TCP connection to a port on the host's loopback, as input and output."""
        return self._open(job, host, {"wish": "connect", "port": port})

    def ssh(self, job: JobId, *, host: str | None = None) -> RemoteProcess:
        """A connection to an SSH server inside the run, as input and output. It asks for no key."""
        return self._open(job, host, {"wish": "ssh"})

    def attach(
        self, job: JobId, terminal: Terminal, seen: tuple[int, int] | None = None
    ) -> RemoteProcess:
        """A shell's terminal. It replays the scrollback, or what follows `seen`: (run, offset)."""
        return self._open(job, None, {"wish": "attach", "terminal": terminal, "seen": seen})

    def _open(self, job: JobId, host: str | None, opening: dict[str, Any]) -> RemoteProcess:
        path = f"relay/jobs/{blocking.run(id_of(self, job))}/enter"

        def connect(run: int | None = None) -> RelaySocket:
            ticket = blocking.run(self._ask(request("POST", path, host=host, run=run), Ticket))
            return RelaySocket(self._finder.endpoint(), ticket)

        return RemoteProcess(connect, opening)
