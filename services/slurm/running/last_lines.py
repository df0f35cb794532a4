"""Copies the end of a failed script's files to the job's own output.

The files may be on a disk that the API cannot see, and it puts the last lines in a notification.
"""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tenure.schemas.http.credentials import redacted
from tenure.schemas.system.run_variables import secrets_in

LINES = 19  # With its heading, a file then fills the 20 lines of a notification.
MAX_BYTES = 16 * 1024


def sizes_of(names: Iterable[str]) -> dict[Path, int]:
    """Only of regular files, since reading a pipe or a device could hang."""
    return {path: path.stat().st_size for path in map(Path, names) if path.is_file()}


def print_last_lines(sizes_at_start: dict[Path, int]) -> None:
    for path, start in sizes_at_start.items():
        with suppress(OSError), path.open("rb") as file:
            offset = file.seek(max(start, file.seek(0, os.SEEK_END) - MAX_BYTES))
            lines = file.read(MAX_BYTES).splitlines(keepends=True)
            # A first line that is cut could start in the middle of a secret.
            if text := b"".join(lines[offset > start :][-LINES:]).rstrip():
                text = redacted(text, secrets_in(os.environ).values())
                sys.stdout.buffer.write(b"The end of %b:\n%b\n" % (bytes(path.absolute()), text))
                sys.stdout.buffer.flush()
