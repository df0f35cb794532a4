"""Entering one's own running job, on any of its hosts, through the API.

with EnteringClient.for_job(812).enter(812, ["nvidia-smi"], host="h100-4") as process:
    process.end_input()
    for stream, data in process.output():
        os.write(stream, data)
    code = process.wait()
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote

from tenure.schemas.http.exec import (
    RUN_CA_FILE,
    RUN_TOKEN,
    RUN_URL,
    Piece,
    SavedShell,
    ShellView,
    Ticket,
)
from tenure.schemas.notation import JobId, parse_reference
from tenure.services.client.client import Client
from tenure.services.client.dialogue import FOR_EVER, Request, ask, request
from tenure.services.client.exec.process import RelaySocket, RemoteProcess
from tenure.services.client.own_job import own_reference, resolve_own_id


class TerminalSize(NamedTuple):
    rows: int
    columns: int


class ExecClient(Client):
    """A client that can also reach into runs. `host` is by default a run's first.

    Its calls raise `Denied` unless the job is the caller's, `Conflict` if it is not running,
    `BadInput` if the host refuses, and `Unavailable` if the host cannot be reached.
    """

    @classmethod
    def for_job(cls, job: JobId) -> Self:
        """Inside that job it uses the run's own credential, whatever token its home holds."""
        variables = os.environ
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
        terminal: TerminalSize | None = None,
        stop_with_run: bool = False,
    ) -> RemoteProcess:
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

    def connect(self, job: JobId, port: int, *, host: str | None = None) -> RemoteProcess:
        """A TCP connection to a port on the host's loopback, as input and output."""
        return self._open(job, host, {"wish": "connect", "port": port})

    def attach(
        self, job: JobId, terminal: TerminalSize, seen: tuple[int, int] | None = None
    ) -> RemoteProcess:
        """A shell's terminal, with its scrollback or what follows a run and offset `seen`."""
        return self._open(job, None, {"wish": "attach", "terminal": terminal, "seen": seen})

    def _open(self, job: JobId, host: str | None, wish: dict[str, Any]) -> RemoteProcess:
        def dial(run: int | None = None) -> RelaySocket:
            knock = request("POST", f"relay/jobs/{parse_reference(job)}/enter", host=host, run=run)
            ticket = self._finish(ask(knock, Ticket))
            return RelaySocket(self._locator.endpoint(), ticket)

        return RemoteProcess(dial, wish)


# MERGED: One's own shells, and the calls by which a shell's keeper saves and restores it.

T = TypeVar("T")


class ShellClient(ExecClient):
    def shells(self) -> list[ShellView]:
        return self._finish(ask(request("GET", "shells"), list[ShellView]))

    def forget_shell(self, name: str) -> ShellView:
        forget = request("DELETE", f"shells/{quote(name, safe='')}")
        return self._finish(ask(forget, ShellView, once=True))

    def saved_shell(self, job: int) -> SavedShell | None:
        question = request("GET", f"jobs/{job}/workspace")
        return self._patiently(question, SavedShell | None)  # type: ignore[arg-type]

    def piece(self, job: int, archive: str, number: int) -> bytes:
        question = request("GET", f"jobs/{job}/workspace/pieces", archive=archive, number=number)
        return self._patiently(question, Piece).data

    def add_piece(self, job: int, piece: Piece) -> None:
        self._patiently(request("POST", f"jobs/{job}/workspace/pieces", piece), int)

    def save_shell(self, job: int, shell: SavedShell) -> None:
        self._patiently(request("PUT", f"jobs/{job}/workspace", shell), int)

    def _patiently(self, question: Request, answer: type[T]) -> T:
        return self._finish(ask(question, answer, patience=FOR_EVER))
