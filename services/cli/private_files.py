"""Writes in a home, which holds tokens and passwords: only its owner may read them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tenure.schemas.errors import Unavailable


def make_private_folder(folder: Path) -> None:
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)


def write_private(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all. One that is right already needs no free space."""
    with writing(path):
        if path.exists() and path.read_bytes() == content:
            return
        descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
        draft = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"cannot write {path}: {error.strerror}. See that its disk has free space and that "
            "this account may write there, or set TENURE_HOME to another folder."
        ) from error
