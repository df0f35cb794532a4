"""The clients that also enter the caller's running jobs, and keep their shells."""

from typing import TypeVar
from urllib.parse import quote

from tenure.schemas.http.exec import (
    ArchivePiece,
    SavedShell,
    ShellView,
)
from tenure.services.client import blocking
from tenure.services.client.base import FOR_EVER, request
from tenure.services.client.blocking import call
from tenure.services.client.client import Client
from tenure.services.client.entering import EnteringClient
from tenure.services.client.transport import Request

T = TypeVar("T")


class ExecClient(EnteringClient, Client):
    """Has every call of `Client`, and those that enter a running job."""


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
