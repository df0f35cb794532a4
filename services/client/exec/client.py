"""A client that also runs commands inside the caller's running jobs, and keeps their shells.

with ExecClient.for_job(812).enter(812, ["nvidia-smi"], host="h100-4") as process:
    process.end_input()
    for stream, data in process.output():
        os.write(stream, data)
    code = process.wait()
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar
from urllib.parse import quote

from tenure.schemas.http.exec import (
    RUN_CA_FILE,
    RUN_TOKEN,
    RUN_URL,
    ArchivePiece,
    SavedShell,
    ShellView,
    Ticket,
)
from tenure.schemas.notation import JobId, parse_reference
from tenure.services.client import blocking
from tenure.services.client.base import FOR_EVER, request
from tenure.services.client.blocking import call
from tenure.services.client.client import Client
from tenure.services.client.exec.process import RelaySocket, RemoteProcess
from tenure.services.client.exec.terminal import TerminalSize
from tenure.services.client.own_job import own_reference, resolve_own_id
from tenure.services.client.transport import Request

T = TypeVar("T")


class ExecClient(Client):
    """In each call, `host` is one of the run's hosts, and by default its first.

    Its calls raise `Denied` unless the job is the caller's, `Conflict` if it is not running,
    `BadInput` if the host refuses, and `Unavailable` if the host cannot be reached.
    """

    @classmethod
    def for_job(cls, job: JobId) -> Self:
        """A client for that job. Inside the job it uses the run's token, and not the home's."""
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

    def attach(
        self, job: JobId, terminal: TerminalSize, seen: tuple[int, int] | None = None
    ) -> RemoteProcess:
        """A shell's terminal. It replays the scrollback, or what follows `seen`: (run, offset)."""
        return self._open(job, None, {"wish": "attach", "terminal": terminal, "seen": seen})

    def _open(self, job: JobId, host: str | None, opening: dict[str, Any]) -> RemoteProcess:
        def connect(run: int | None = None) -> RelaySocket:
            path = f"relay/jobs/{parse_reference(job)}/enter"
            ticket = blocking.run(self._ask(request("POST", path, host=host, run=run), Ticket))
            return RelaySocket(self._finder.endpoint(), ticket)

        return RemoteProcess(connect, opening)


class ShellClient(ExecClient):
    """Adds the caller's shells, and the calls by which a shell saves and restores itself."""

    @call
    async def shells(self) -> list[ShellView]:
        return await self._ask(request("GET", "shells"), list[ShellView])

    @call
    async def forget_shell(self, name: str) -> ShellView:
        asked = request("DELETE", f"shells/{quote(name, safe='')}")
        return await self._ask(asked, ShellView, once=True)

    def saved_shell(self, job: int) -> SavedShell | None:
        return self._ask_until_answered(request("GET", f"jobs/{job}/workspace"), SavedShell | None)  # type: ignore[arg-type]

    def piece(self, job: int, archive: str, number: int) -> bytes:
        asked = request("GET", f"jobs/{job}/workspace/pieces", archive=archive, number=number)
        return self._ask_until_answered(asked, ArchivePiece).data

    def add_piece(self, job: int, piece: ArchivePiece) -> None:
        self._ask_until_answered(request("POST", f"jobs/{job}/workspace/pieces", piece), int)

    def save_shell(self, job: int, shell: SavedShell) -> None:
        self._ask_until_answered(request("PUT", f"jobs/{job}/workspace", shell), int)

    def _ask_until_answered(self, asked: Request, result: type[T]) -> T:
        return blocking.run(self._ask(asked, result, retry_for=FOR_EVER))
