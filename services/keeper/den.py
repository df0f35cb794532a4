"""A shell's den: a private folder on its host, which holds the workspace and bash's notes.

It has the same path on every host, since a virtual environment works only where it was made.
"""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.services.keeper.session import Session


class Den(NamedTuple):
    """It `is_current` if the run that last saved the shell left it here: it is no older."""

    path: Path
    is_current: bool = False
    set_aside: Path | None = None

    @property
    def workspace(self) -> Path:
        return self.path / "workspace"

    def sign(self, tag: str) -> None:
        (self.path / "tag").write_text(tag)


def find_den(name: str, session: Session) -> Den:
    path, aside = Path(os.fsdecode(session.den)), None
    if session.den:
        with suppress(OSError):
            if _is_ours(path):
                if _tag_in(path) == session.tag and Den(path).workspace.is_dir():
                    return Den(path, is_current=True)
                aside = path.rename(tempfile.mkdtemp(prefix=f"{path.name}.old-", dir=path.parent))
            path.mkdir(0o700)
            return _furnished(Den(path, set_aside=aside))
    return _furnished(Den(Path(tempfile.mkdtemp(prefix=f"tenure-{name}-"))))


def _furnished(den: Den) -> Den:
    den.workspace.mkdir(0o700)
    return den


def _is_ours(path: Path) -> bool:
    try:
        found = path.lstat()
    except OSError:
        return False
    return (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700)


def _tag_in(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return (path / "tag").read_text()
    return None
