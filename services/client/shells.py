"""One's own shells, and the calls by which a shell's keeper saves and restores it."""

from typing import TypeVar
from urllib.parse import quote

from tenure.schemas.http.exec import Piece, SavedShell, ShellView
from tenure.services.client.dialogue import FOR_EVER, Request, ask, request
from tenure.services.client.entering import EnteringClient

T = TypeVar("T")


class ShellClient(EnteringClient):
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
