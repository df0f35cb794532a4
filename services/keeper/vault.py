"""A shell's place in the cluster's store. Files are sent only if any has changed."""

import io
import os
from pathlib import Path
from typing import Any

from tenure.schemas.entering import ARCHIVE_PIECE_BYTES, Piece, SavedShell
from tenure.services.client.shells import ShellClient
from tenure.services.keeper import archive
from tenure.services.keeper.session import Session


class Vault:
    def __init__(self, client: ShellClient, job: int) -> None:
        self._client = client
        self._job = job
        self._saved: SavedShell | None = None
        self._entries: list[archive.Entry] | None = None  # those of the saved archive

    def session(self) -> Session | None:
        self._saved = self._client.saved_shell(self._job)
        return Session.decode(self._saved.session) if self._saved else None

    def fetch_files(self, root: Path) -> None:
        if self._saved:
            archive.unpack(io.BufferedReader(_Download(self._client, self._job, self._saved)), root)

    def save(self, session: Session, root: Path, entries: list[archive.Entry]) -> None:
        if self._saved is None or entries != self._entries:
            upload = _Upload(self._client, self._job)
            archive.pack(root, entries, upload)
            upload.send()
            shell = SavedShell(upload.archive, upload.pieces, session.encode())
        else:
            shell = SavedShell(self._saved.archive, self._saved.pieces, session.encode())
        if shell != self._saved:
            self._entries = None  # If this save fails, the next sends everything.
            self._client.save_shell(self._job, shell)
        self._saved, self._entries = shell, entries


class _Upload(io.BytesIO):
    def __init__(self, client: ShellClient, job: int) -> None:
        self.archive, self.pieces = os.urandom(8).hex(), 0
        self._client, self._job = client, job
        self._unsent = bytearray()

    def write(self, data: Any, /) -> int:
        self._unsent += data
        while len(self._unsent) > ARCHIVE_PIECE_BYTES:
            self.send()
        return len(data)

    def send(self) -> None:
        data = bytes(self._unsent[:ARCHIVE_PIECE_BYTES])
        self._client.add_piece(self._job, Piece(self.archive, self.pieces, data))
        del self._unsent[:ARCHIVE_PIECE_BYTES]
        self.pieces += 1


class _Download(io.RawIOBase):
    def __init__(self, client: ShellClient, job: int, saved: SavedShell) -> None:
        self._pieces = (client.piece(job, saved.archive, each) for each in range(saved.pieces))
        self._piece = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        if count := self._piece.readinto(buffer):
            return count
        self._piece = io.BytesIO(next(self._pieces, b""))
        return self._piece.readinto(buffer)
