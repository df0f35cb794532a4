"""The API's JSON for `tenure exec` and for saved shells. The frames are in exec_stream.py."""

import re

from tenure.schemas.frozen import Frozen

# With these variables, a run can call the API about itself.
RUN_TOKEN, RUN_URL, RUN_CA_FILE = "TENURE_RUN_TOKEN", "TENURE_RUN_URL", "TENURE_RUN_CA_FILE"

SAVE_EVERY = "TENURE_SHELL_SAVE_SECONDS"

ARCHIVE_PIECE_BYTES = 1024 * 1024
MAX_SESSION_BYTES = 8 * 1024 * 1024

# Undoes what a full-screen program did to a terminal: its screen, cursor, colours, mouse and keys.
PLAIN_TERMINAL = b"\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1;1000;1002;1003;1004;1006;2004l\x1b>"


class Ticket(Frozen, frozen=True):
    """Lets its holder open one WebSocket, at /v1/relay/lines/SECRET, to a run on one host."""

    secret: str
    job: int
    run: int
    host: str


class AttachRequests(Frozen, frozen=True):
    """An agent's ticket for each waiting client. Its next poll passes `cursor` as `after`."""

    tickets: tuple[Ticket, ...]
    cursor: int


class ArchivePiece(Frozen, frozen=True):
    """One piece of a workspace's archive, numbered from 0. JSON holds `data` in base64."""

    archive: str
    number: int
    data: bytes


class SavedShell(Frozen, frozen=True):
    """Names the archive of a shell's files. `session` is its other state, opaque to the API."""

    archive: str
    pieces: int
    session: bytes


class ShellView(Frozen, frozen=True):
    """One of the caller's shells. `job` is null unless it is queued or running."""

    name: str
    job: int | None = None
    saved: float | None = None
    kept_until: float | None = None
    stored_bytes: int = 0


def find_shell_name_fault(name: str) -> str | None:
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        return None
    return f"{name[:70]!r} cannot name a shell. Use up to 64 letters, digits, '.', '_' and '-'."
