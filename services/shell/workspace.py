"""A shell's files: their folder on a host, and the .tar.gz in which they move to the next.

The folder is private, and holds the workspace and the files through which bash reports its state.
It gets the same path on every host, since a virtual environment works only where it was made.
"""

import gzip
import io
import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from tenure.schemas.units import MIB
from tenure.schemas.wording import plural

HEADER_BYTES = 256  # A file's tar header takes less than this once it is compressed.
MODE_BITS = 0o777  # Set-user-id and the like are dropped.


class ShellFolder(NamedTuple):
    path: Path
    is_current: bool = False  # The run that made the last save left it, so it needs no download.
    set_aside: Path | None = None  # where an older run's folder at this path was moved to

    @property
    def workspace(self) -> Path:
        return self.path / "workspace"

    def write_tag(self, tag: str) -> None:
        (self.path / "tag").write_text(tag)

    def add_note(self, line: str) -> None:
        """Leave a line for the next server that uses this folder to show."""
        with (self.path / "notes").open("ab") as notes:
            notes.write(os.fsencode(line) + b"\n")

    def take_notes(self) -> list[str]:
        notes = self.path / "notes"
        lines = os.fsdecode(notes.read_bytes()).splitlines() if notes.exists() else []
        notes.unlink(missing_ok=True)
        return lines


def open_shell_folder(name: str, saved_path: bytes, saved_tag: str) -> ShellFolder:
    """Use the path of the last save. If there is none, or it is taken, make a new folder."""
    path, aside = Path(os.fsdecode(saved_path)), None
    if saved_path:
        with suppress(OSError):
            if _is_ours(path):
                if _read_tag(path) == saved_tag and ShellFolder(path).workspace.is_dir():
                    return ShellFolder(path, is_current=True)
                aside = path.rename(tempfile.mkdtemp(prefix=f"{path.name}.old-", dir=path.parent))
            path.mkdir(0o700)
            return _with_workspace(ShellFolder(path, set_aside=aside))
    return _with_workspace(ShellFolder(Path(tempfile.mkdtemp(prefix=f"tenure-{name}-"))))


def _with_workspace(folder: ShellFolder) -> ShellFolder:
    folder.workspace.mkdir(0o700)
    return folder


def _is_ours(path: Path) -> bool:
    try:
        found = path.lstat()
    except OSError:
        return False
    return (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700)


def _read_tag(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        return (path / "tag").read_text()
    return None


class WorkspaceFile(NamedTuple):
    name: str
    mode: int
    size: int
    changed: int

    @property
    def cost(self) -> int:
        return self.size + len(self.name) + HEADER_BYTES


def select_files(root: Path, limit_bytes: int) -> tuple[list[WorkspaceFile], list[WorkspaceFile]]:
    """The files to keep, and those left out. The smallest are likeliest to be the user's work."""
    kept, left_out, room = [], [], limit_bytes
    for entry in sorted(_walk(root), key=lambda e: (not stat.S_ISDIR(e.mode), e.cost)):
        is_readable = not stat.S_ISREG(entry.mode) or os.access(root / entry.name, os.R_OK)
        # If a folder does not fit, neither do its files, whose names are longer.
        if entry.cost <= room and is_readable:
            kept.append(entry)
            room -= entry.cost
        else:
            left_out.append(entry)
    return kept, left_out


def describe(entries: list[WorkspaceFile]) -> str:
    if not entries:
        return ""
    name, size = max(entries, key=lambda each: each.size).name, sum(e.size for e in entries) / MIB
    others = f" and {plural(len(entries) - 1, 'other file')}" if entries[1:] else ""
    return f"{name!r}{others} ({size:,.1f} MB)"


def pack(root: Path, entries: Iterable[WorkspaceFile], sink: IO[bytes]) -> None:
    with (
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=sink) as zipped,
        tarfile.open(fileobj=zipped, mode="w|") as archive,
    ):
        for entry in entries:
            with suppress(FileNotFoundError):
                _add(archive, root / entry.name, entry)


def unpack(source: IO[bytes], root: Path) -> None:
    """`root` must be empty. Only new files in new folders are written, so no link is followed."""
    folders = {PurePosixPath(): 0o700}
    with tarfile.open(fileobj=source, mode="r|gz") as archive:
        for member in archive:
            name = PurePosixPath(member.name)
            if name.parent not in folders or name.name in ("", ".."):
                raise tarfile.TarError(f"{member.name!r} is outside the workspace")
            if member.isdir():
                (root / name).mkdir(0o700)
                folders[name] = member.mode & MODE_BITS
            elif member.issym():
                (root / name).symlink_to(member.linkname)
            elif member.isfile() and (content := archive.extractfile(member)):
                _write(root / name, content, member)
    for name, mode in reversed(folders.items()):
        (root / name).chmod(mode)


def _walk(root: Path) -> Iterator[WorkspaceFile]:
    unseen = [""]
    while unseen:
        folder = unseen.pop()
        with suppress(OSError), os.scandir(root / folder) as listing:
            for each in listing:
                with suppress(OSError):  # It has just been deleted.
                    found, name = each.stat(follow_symlinks=False), folder + each.name
                    if stat.S_ISDIR(found.st_mode):
                        unseen.append(f"{name}/")
                        yield WorkspaceFile(name, found.st_mode, 0, 0)
                    elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                        yield WorkspaceFile(name, found.st_mode, found.st_size, found.st_ctime_ns)


def _add(archive: tarfile.TarFile, path: Path, entry: WorkspaceFile) -> None:
    member = tarfile.TarInfo(entry.name)
    member.mode = entry.mode & MODE_BITS
    if stat.S_ISDIR(entry.mode):
        member.type = tarfile.DIRTYPE
        return archive.addfile(member)
    if stat.S_ISLNK(entry.mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)  # noqa: PTH115
        return archive.addfile(member)
    with _PaddedFile(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as content:
        member.size, member.mtime = entry.size, os.fstat(content.fileno()).st_mtime
        return archive.addfile(member, content)


class _PaddedFile(io.FileIO):
    """Pads a file that shrinks while it is read, so the archive stays valid until the next save."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size).ljust(size or 0, b"\0")


def _write(path: Path, content: IO[bytes], member: tarfile.TarInfo) -> None:
    with path.open("xb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(member.mode & MODE_BITS)
    os.utime(path, (member.mtime, member.mtime))
