"""A shell's saved state, and the calls that save it and its files to the cluster's store."""

import hashlib
import io
import os
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from tenure.schemas.formats import Format
from tenure.schemas.frozen import Frozen
from tenure.schemas.http.credentials import redacted
from tenure.schemas.http.exec import ARCHIVE_PIECE_BYTES, ArchivePiece, SavedShell
from tenure.schemas.system.run_variables import secrets_in
from tenure.services.client.exec_client import ShellClient
from tenure.services.shell import workspace

Changes = dict[bytes, bytes | None]  # None for a variable that was unset


class ShellState(Frozen, frozen=True):
    """All that is saved beside the files. Paths and variables are bytes, as in Linux."""

    shell_folder: bytes = msgspec.field(default=b"", name="den")
    tag: str = ""  # of the run that saved it
    host: str = ""
    folder: bytes = b""  # bash's working directory
    variables: Changes = msgspec.field(default_factory=dict)
    history: bytes = b""
    scrollback: bytes = b""
    left_out: str = ""  # describes the files that were not saved
    listing: str = ""  # a digest of the saved files' names, sizes and times of change
    suspended_job: int = 0  # This job's image was dumped with exactly these files.

    def encode(self) -> bytes:
        hide = partial(redacted, secrets=secrets_in(os.environ).values())
        # A variable that holds a secret is left out, since a part of its value would be no use.
        secrets = [os.fsencode(each) for each in secrets_in(os.environ).values()]
        kept = {n: v for n, v in self.variables.items() if not (v and any(s in v for s in secrets))}
        clean = msgspec.structs.replace(
            self, history=hide(self.history), scrollback=hide(self.scrollback), variables=kept
        )
        return zlib.compress(msgspec.msgpack.encode(Format.SHELL.stamped(clean)), 1)

    @classmethod
    def decode(cls, data: bytes) -> "ShellState":
        return Format.SHELL.read(msgspec.msgpack.decode(zlib.decompress(data)), cls, "its save")

    def moved_to(self, shell_folder: bytes) -> "ShellState":
        """Rewrite the paths in it, for a shell that had to take another folder on this host."""

        def moved(text: bytes) -> bytes:
            return text.replace(self.shell_folder, shell_folder) if self.shell_folder else text

        variables = {name: value and moved(value) for name, value in self.variables.items()}
        return msgspec.structs.replace(
            self, shell_folder=shell_folder, folder=moved(self.folder), variables=variables
        )


class ShellStore:
    """Saves and fetches one shell. Its files are uploaded only if one has changed."""

    def __init__(self, client: ShellClient, job: int) -> None:
        self._client = client
        self._job = job
        self._saved: SavedShell | None = None
        self._listing = ""  # that of the saved archive

    def fetch_state(self) -> ShellState | None:
        self._saved = self._client.saved_shell(self._job)
        if self._saved is None:
            return None
        state = ShellState.decode(self._saved.session)
        self._listing = state.listing
        return state

    def fetch_files(self, root: Path) -> None:
        if self._saved:
            workspace.unpack(
                io.BufferedReader(_Download(self._client, self._job, self._saved)), root
            )

    def save(self, state: ShellState, root: Path, entries: list[workspace.WorkspaceFile]) -> None:
        listing = hashlib.sha256(ascii(entries).encode()).hexdigest()
        state = msgspec.structs.replace(state, listing=listing)
        if self._saved is None or listing != self._listing:
            upload = _Upload(self._client, self._job)
            workspace.pack(root, entries, upload)
            upload.send_piece()
            shell = SavedShell(upload.archive, upload.pieces, state.encode())
        else:
            shell = SavedShell(self._saved.archive, self._saved.pieces, state.encode())
        if shell != self._saved:
            self._listing = ""  # If this save fails, the next sends everything.
            self._client.save_shell(self._job, shell)
        self._saved, self._listing = shell, listing


class _Upload(io.BytesIO):
    def __init__(self, client: ShellClient, job: int) -> None:
        self.archive, self.pieces = os.urandom(8).hex(), 0
        self._client, self._job = client, job
        self._unsent = bytearray()

    def write(self, data: Any, /) -> int:
        self._unsent += data
        while len(self._unsent) > ARCHIVE_PIECE_BYTES:
            self.send_piece()
        return len(data)

    def send_piece(self) -> None:
        data = bytes(self._unsent[:ARCHIVE_PIECE_BYTES])
        self._client.add_piece(self._job, ArchivePiece(self.archive, self.pieces, data))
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
