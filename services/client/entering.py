"""Entering one's own running job, on any of its hosts, through the API.

with EnteringClient.for_job(812).enter(812, ["nvidia-smi"], host="h100-4") as process:
    process.end_input()
    for stream, data in process.output():
        os.write(stream, data)
    code = process.wait()
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from tenure.schemas.http.exec import RUN_CA_FILE, RUN_TOKEN, RUN_URL, Ticket
from tenure.schemas.notation import JobId, parse_reference
from tenure.services.client.client import Client
from tenure.services.client.dialogue import ask, request
from tenure.services.client.entered import Entered
from tenure.services.client.own_job import as_meant, own_reference
from tenure.services.client.relay import Connection


class Terminal(NamedTuple):
    rows: int
    columns: int


class EnteringClient(Client):
    """A client that can also reach into runs. `host` is by default a run's first.

    Its calls raise `Denied` unless the job is the caller's, `Conflict` if it is not running,
    `BadInput` if the host refuses, and `Unavailable` if the host cannot be reached.
    """

    @classmethod
    def for_job(cls, job: JobId) -> Self:
        """Inside that job it uses the run's own credential, whatever token its home holds."""
        variables = os.environ
        if as_meant(job) != own_reference() or RUN_TOKEN not in variables:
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
    ) -> Entered:
        """Start a process with the job's account, environment, folder and confinement.

        `variables` are set on top of the job's, and None unsets one. With a `terminal` all its
        output is standard output. With `stop_with_run` it gets the run's stop signal and grace.
        Either way it dies with the run. A program that cannot be started says why on its standard
        error, and exits with 126 or 127. It outlasts a restart of the API or the agent.
        """
        wish = {
            "wish": "execute",
            "argv": list(command),
            "variables": dict(variables or {}),
            "folder": folder,
            "terminal": terminal,
            "stop_with_run": stop_with_run,
        }
        return self._open(job, host, wish)

    def signal(
        self,
        job: JobId,
        number: int,
        *,
        host: str | None = None,
        main: bool = True,
        tasks: bool = False,
    ) -> None:
        """Signal, on one host, a run's `main` process and its `tasks` that stop with the run."""
        wish = {"wish": "signal", "number": int(number), "main": main, "tasks": tasks}
        self._open(job, host, wish).close()

    def connect(self, job: JobId, port: int, *, host: str | None = None) -> Entered:
        """A TCP connection to a port on the host's loopback, as input and output."""
        return self._open(job, host, {"wish": "connect", "port": port})

    def attach(
        self, job: JobId, terminal: Terminal, seen: tuple[int, int] | None = None
    ) -> Entered:
        """A shell's terminal, with its scrollback or what follows a run and offset `seen`."""
        return self._open(job, None, {"wish": "attach", "terminal": terminal, "seen": seen})

    def _open(self, job: JobId, host: str | None, wish: dict[str, Any]) -> Entered:
        def dial(run: int | None = None) -> Connection:
            knock = request("POST", f"relay/jobs/{parse_reference(job)}/enter", host=host, run=run)
            ticket = self._finish(ask(knock, Ticket))
            return Connection(self._locator.endpoint(), ticket)

        return Entered(dial, wish)
