"""Writes a command's files to its output folder, with errors that say what to do."""

import csv
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tenure.schemas.errors import BadInput


def prepare(folder: Path, names: Iterable[str]) -> None:
    """Make the folder, and check that these files can be written before any long work starts."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
        for name in names:
            if (folder / name).exists():
                (folder / name).open("ab").close()


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = Path(error.filename or folder)
        cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise BadInput(
            f"cannot write to {path if path.exists() else folder}: {cause}. "
            "Name a folder that you may write to, on a disk with room."
        ) from error


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
