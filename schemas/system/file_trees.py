"""Reads a folder into a listing and its pieces, and writes a folder from them.

The client and the agent share this. Each passes its own way to reach the API, and its own way to
`block`: the agent does all that touches a job's files in a thread that has the owner's account.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple, Protocol, TypeVar

from tenure.schemas.files import (
    MAX_BATCH_BYTES,
    MAX_BATCH_PIECES,
    MODE_BITS,
    PIECE_BYTES,
    Entry,
    FileKind,
    seen_by,
)

T = TypeVar("T")


class Block(Protocol):
    async def __call__(self, function: Callable[[], T], /) -> T:
        """Call a function that may block on a disk."""


class Found(NamedTuple):
    """A file, a folder or a link, with its path below the root."""

    path: bytes
    status: os.stat_result

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def size(self) -> int:
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


class _Piece(NamedTuple):
    entry: Entry
    number: int

    @property
    def digest(self) -> str:
        return self.entry.pieces[self.number]

    @property
    def size(self) -> int:
        return min(PIECE_BYTES, self.entry.size - self.number * PIECE_BYTES)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def inside(root: Path, path: bytes) -> Path:
    return root / os.fsdecode(path)


def find(root: Path, path: bytes) -> Found | None:
    """None if there is nothing, or only something that cannot be copied, such as a socket."""
    try:
        status = inside(root, path).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_kept = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
    return Found(path, status) if is_kept else None


def walk(root: Path, enter: Callable[[Found], bool]) -> Iterator[Found]:
    """All below the root, parents first. A folder is left out unless `enter` accepts it."""
    unseen = [b""]
    while unseen:
        prefix = unseen.pop()
        for child in sorted(inside(root, prefix).iterdir()):
            found = find(root, prefix + os.fsencode(child.name))
            if found and (not found.is_folder or enter(found)):
                unseen += [found.path + b"/"] * found.is_folder
                yield found


def is_cache(folder: Path) -> bool:
    """Whether a program makes the folder again by itself, as with a virtual environment."""
    marks = ("CACHEDIR.TAG", "pyvenv.cfg")
    return folder.name == "__pycache__" or any(os.path.lexists(folder / each) for each in marks)


def read_entry(root: Path, found: Found, known_as: PurePath) -> Entry:
    """Hash a file, or read a link. `known_as` is the root's path as the links in it know it."""
    path, mode = inside(root, found.path), found.status.st_mode
    if found.is_folder:
        return Entry(found.path, FileKind.FOLDER, mode & MODE_BITS)
    if stat.S_ISLNK(mode):
        place = known_as / os.fsdecode(found.path)
        target = _movable_target(path.readlink(), place.parent, known_as)
        return Entry(found.path, FileKind.LINK, target=os.fsencode(target.as_posix()))
    pieces, size = [], 0
    with _open(path) as file:
        # It stops at the size that was found, since a log may grow for ever.
        while data := file.read(min(PIECE_BYTES, found.size - size)):
            pieces.append(digest_of(data))
            size += len(data)
    modified = max(0, found.status.st_mtime_ns)
    return Entry(found.path, FileKind.FILE, mode & MODE_BITS, size, tuple(pieces), b"", modified)


def _movable_target(target: PurePath, folder: PurePath, root: PurePath) -> PurePath:
    """In a copy, a link into the folder must lead into the copy, and any other where it did."""
    leads_to = PurePath(os.path.normpath(folder / target))
    if not leads_to.is_relative_to(root):
        return leads_to
    return PurePath(os.path.relpath(leads_to, folder)) if target.is_absolute() else target


async def send_pieces(
    root: Path,
    entries: Iterable[Entry],
    digests: Collection[str],
    send: Callable[[list[bytes]], Awaitable[object]],
    block: Block,
) -> None:
    """Raises OSError if a file no longer has the content that its entry names."""
    holders = {piece.digest: piece for piece in _pieces_of(entries)}
    for batch in _batches(holders[digest] for digest in digests):
        await send(await block(partial(_read_pieces, root, batch)))


async def write_tree(
    root: Path,
    entries: Collection[Entry],
    receive: Callable[[list[str]], Awaitable[Sequence[bytes]]],
    block: Block,
) -> None:
    """Write into an existing folder. Each file replaces any of its name once it is whole.

    Folders are made first and links last, so nothing is written through a link.
    """
    entries = seen_by(entries)
    await block(partial(_make_folders, root, entries))
    for batch in _batches(_pieces_of(entries)):
        digests = list(dict.fromkeys(piece.digest for piece in batch))
        received = await receive(digests)
        await block(partial(_write_pieces, root, batch, received))
    await block(partial(_make_links_and_empty_files, root, entries))


def _pieces_of(entries: Iterable[Entry]) -> Iterator[_Piece]:
    return (_Piece(each, number) for each in entries for number in range(len(each.pieces)))


def _batches(pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
    batch: list[_Piece] = []
    size = 0
    for piece in pieces:
        if len(batch) == MAX_BATCH_PIECES or size + piece.size > MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(piece)
        size += piece.size
    if batch:
        yield batch


def _open(path: Path) -> BinaryIO:
    """The file may have become a link or a FIFO since it was listed."""
    return os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _read_pieces(root: Path, pieces: list[_Piece]) -> list[bytes]:
    found = []
    for piece in pieces:
        with _open(path := inside(root, piece.entry.path)) as file:
            file.seek(piece.number * PIECE_BYTES)
            found.append(file.read(piece.size))
        if digest_of(found[-1]) != piece.digest:
            raise OSError(errno.EAGAIN, "it changed while it was read", str(path))
    return found


def _make_folders(root: Path, entries: Iterable[Entry]) -> None:
    for each in entries:
        if each.kind is FileKind.FOLDER:
            if (path := inside(root, each.path)).is_symlink():
                path.unlink()
            if not path.is_dir():
                path.mkdir()
                path.chmod(each.mode | stat.S_IRWXU)


def _write_pieces(root: Path, pieces: list[_Piece], received: Sequence[bytes]) -> None:
    by_digest = {digest_of(data): data for data in received}
    for piece in pieces:
        if (data := by_digest.get(piece.digest)) is None:
            raise OSError(errno.EBADMSG, "the store's copy is damaged", piece.entry.name)
        _write(root, piece.entry, data, piece.number)


def _make_links_and_empty_files(root: Path, entries: Iterable[Entry]) -> None:
    for each in entries:
        if each.kind is FileKind.FILE and not each.size:
            _write(root, each, b"", 0)
        elif each.kind is FileKind.LINK:
            (path := inside(root, each.path)).unlink(missing_ok=True)
            path.symlink_to(os.fsdecode(each.target))


def _write(root: Path, entry: Entry, data: bytes, number: int) -> None:
    path = inside(root, entry.path)
    unfinished = path.with_name(f".tenure-{digest_of(entry.path)[:16]}.partial")
    if not number:
        unfinished.unlink(missing_ok=True)
        unfinished.touch(0o600, exist_ok=False)
    with unfinished.open("ab") as file:
        file.write(data)
    if number + 1 >= len(entry.pieces):
        with suppress(PermissionError):  # Some disks, such as a FAT drive, keep no modes.
            os.utime(unfinished, ns=(entry.modified_ns, entry.modified_ns))
            unfinished.chmod(entry.mode)
        unfinished.replace(path)
