"""The hard links that a dump leaves among a job's files, and their removal.

A run may use a file under a deleted name while the file has another, as with a named semaphore.
CRIU then links it as `link_remap.N`, and removes that link only in a restore that succeeds.
"""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tenure.services.agent.supervisor.accounts import access_files_as
from tenure.services.agent.supervisor.linux import leave_signals_to_main_thread
from tenure.services.agent.supervisor.start_errors import CannotStart

TIMEOUT_SECONDS = 5.0

_NAME = re.compile(r"link_remap\.[0-9]+")
# In protobuf, a file's path is the tag of field 6, a length of one or two bytes, and the text.
_PATH_FIELD = re.compile(rb"\x32(?=([\x00-\x7f]|[\x80-\xff][\x00-\x7f])/)")


def find(image: Path, account: str | None) -> dict[str, int]:
    """The inode of each link that this dump made, by its path."""
    found: dict[str, int] = {}
    paths = [path for path in _paths_in(image / "files.img") if _NAME.fullmatch(path.name)]

    def note(path: Path) -> None:
        found[str(path)] = path.lstat().st_ino

    _for_each(paths, account, note)
    return dict(found)


def remove(inodes: Mapping[str, int], account: str | None) -> None:
    """Another dump may have used the same name since, or on another host."""

    def unlink(path: Path) -> None:
        if _NAME.fullmatch(path.name) and path.lstat().st_ino == inodes[str(path)]:
            path.unlink()

    _for_each(list(map(Path, inodes)), account, unlink)


def _paths_in(file: Path) -> Iterator[Path]:
    data = file.read_bytes()
    for field in _PATH_FIELD.finditer(data):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(field[1]))
        yield Path(data[field.end(1) : field.end(1) + length].decode(errors="surrogateescape"))


def _for_each(paths: list[Path], account: str | None, act: Callable[[Path], None]) -> None:
    """The owner chooses these paths, so a thread uses them as that account, and may hang."""

    def run() -> None:
        leave_signals_to_main_thread()
        with suppress(OSError, CannotStart):
            access_files_as(account)
            for path in paths:
                with suppress(OSError, ValueError):
                    act(path)

    if paths:
        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(TIMEOUT_SECONDS)
