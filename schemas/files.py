"""Listings of files, as snapshots and results keep them, and the rules for combining them.

A file's content is cut into *pieces*, and a piece is stored under its SHA-256. So a listing is
small, and only the pieces that the store lacks are ever sent. Paths are bytes, as in Linux.

A job's listing has two folders at its top: `results` is $TENURE_RESULTS, and `work` is the copy of
its snapshot, of which the listing has only what the job changed.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum
from operator import attrgetter

from msgspec.structs import replace

from tenure.schemas.frozen import Frozen
from tenure.schemas.units import MIB
from tenure.schemas.wording import plural

PIECE_BYTES = MIB
MAX_BATCH_BYTES, MAX_BATCH_PIECES = 4 * MIB, 500  # the most that one request sends or asks for
MAX_FILES = 50_000  # in a snapshot, and in a job's results. Folders and links count too.
MAX_PATH_BYTES = 2048  # Linux takes 4,096, and the host's own folder comes first.
MAX_NAME_BYTES = 255
MODE_BITS = 0o777  # Set-user-id and the like are dropped.
RESULTS, WORK = b"results", b"work"

_DIGEST = re.compile("[0-9a-f]{64}")


class FileKind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    LINK = "link"


class Entry(Frozen, frozen=True, omit_defaults=True):
    """A file, a folder, or a symbolic link to `target`. JSON holds paths in base64.

    In a job's results, `run` and `rank` say which run wrote it, and on which of its hosts.
    """

    path: bytes
    kind: FileKind = FileKind.FILE
    mode: int = 0o644
    size: int = 0
    pieces: tuple[str, ...] = ()
    target: bytes = b""
    modified_ns: int = 0
    run: int = 0
    rank: int = 0

    @property
    def name(self) -> str:
        return os.fsdecode(self.path)

    @property
    def content(self) -> tuple[FileKind, tuple[str, ...], bytes]:
        return self.kind, self.pieces, self.target


class FolderSnapshot(Frozen, frozen=True):
    """A job's code. The job runs in `subfolder`, and imports from the folders in `python_path`.

    Each of those is empty for the top.
    """

    entries: tuple[Entry, ...]
    subfolder: bytes = b""
    python_path: tuple[bytes, ...] = ()


class Unsaved(Frozen, frozen=True):
    """Files of a run that were not kept, and `why`. They stay on the host, in `folder`."""

    run: int
    host: str
    folder: str
    files: str  # such as "'results/model.pt' and 2 other files (3.1 MB)"
    why: str
    has_results: bool = True  # If not, all were in the copy of its snapshot.

    def __str__(self) -> str:
        return (
            f"of run {self.run}, {self.files} could not be kept: {self.why.rstrip('.')}. "
            f"See {self.folder} on {self.host}"
        )


class ResultsChange(Frozen, frozen=True):
    """What one host's part of a run did to the files that it was given.

    `removed` has the path and the rank of each given entry that it deleted or replaced.
    """

    run: int
    added: tuple[Entry, ...] = ()
    removed: tuple[tuple[bytes, int], ...] = ()
    unsaved: Unsaved | None = None


class KeptFiles(Frozen, frozen=True):
    """A job's results. `commit` is the last that a run found, if not the submitted one."""

    entries: tuple[Entry, ...] = ()
    unsaved: tuple[Unsaved, ...] = ()
    commit: str = ""

    def changed_by(self, change: ResultsChange) -> "KeptFiles":
        """Making a change twice has the effect of making it once."""
        removed = set(change.removed)
        entries = {
            (each.path, each.rank): each
            for each in self.entries
            if each.run >= change.run or (each.path, each.rank) not in removed
        }
        entries |= {(each.path, each.rank): each for each in change.added}
        unsaved = {each.host: each for each in self.unsaved if each.run >= change.run}
        if change.unsaved:
            unsaved[change.unsaved.host] = change.unsaved
        return KeptFiles(tuple(entries.values()), tuple(unsaved.values()), self.commit)

    def over_limit(self, change: ResultsChange, limit_bytes: int) -> list[bytes]:
        """The paths of added files that do not fit. A file that does not keeps its old version."""
        added = {each.path for each in change.added}
        deleted = tuple(each for each in change.removed if each[0] not in added)
        rest = self.changed_by(ResultsChange(change.run, removed=deleted)).entries
        sizes = {(each.path, each.rank): each.size for each in rest}
        replaced = dict(change.removed)
        room, count, left_out = limit_bytes - sum(sizes.values()), len(sizes), []
        for each in sorted(change.added, key=lambda each: keeping_order(each.path, each.size)):
            old = {(each.path, each.rank), (each.path, replaced.get(each.path, -1))} & sizes.keys()
            growth = each.size - sum(sizes[key] for key in old)
            if growth <= max(room, 0) and (old or count < MAX_FILES):
                room, count = room - growth, count + 1 - len(old)
            else:
                left_out.append(each.path)
        return left_out


def keeping_order(path: bytes, size: int) -> tuple[bool, int, bytes]:
    """Results go before the rest, and small files before large ones, which are likelier data."""
    return not is_under(path, RESULTS), size, path


def is_under(path: bytes, folder: bytes) -> bool:
    return path.startswith(folder + b"/")


def parents_of(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


def digests_in(entries: Iterable[Entry]) -> set[str]:
    return {digest for each in entries for digest in each.pieces}


def seen_by(entries: Collection[Entry], rank: int = 0) -> list[Entry]:
    """One entry for each path: the version that this rank wrote, or else the lowest rank's.

    A folder wins over a file or a link of the same name, so nothing is ever written through a link.
    """
    folders = {parent for each in entries for parent in parents_of(each.path)}
    folders |= {each.path for each in entries if each.kind is FileKind.FOLDER}
    chosen = {path: Entry(path, FileKind.FOLDER, 0o755) for path in folders}
    for each in sorted(entries, key=lambda each: (each.rank != rank, each.rank), reverse=True):
        if (each.kind is FileKind.FOLDER) == (each.path in folders):
            chosen[each.path] = each
    return sorted(chosen.values(), key=attrgetter("path"))


def laid_over(below: Iterable[Entry], above: Collection[Entry]) -> list[Entry]:
    """`above`, and what it does not hide of `below`."""
    paths = {each.path for each in above}
    files = {each.path for each in above if each.kind is not FileKind.FOLDER}
    shown = (e for e in below if e.path not in paths and files.isdisjoint(parents_of(e.path)))
    return [*shown, *above]


def with_every_version(entries: Collection[Entry]) -> list[Entry]:
    """Where a gang's hosts wrote different files under one name, the others get `.rankN`."""
    chosen = {each.path: each for each in seen_by(entries)}
    for each in entries:
        if each.content != chosen[each.path].content:
            path = each.path
            while path in chosen:
                path += b".rank%d" % each.rank
            chosen[path] = replace(each, path=path)
    return list(chosen.values())


def describe_files(sizes: Sequence[tuple[bytes, int]]) -> str:
    """Names the largest of some files, each of which is given as its path and its size."""
    largest = max(sizes, key=lambda each: each[1])[0].decode(errors="replace")
    others = f" and {plural(len(sizes) - 1, 'other file')}" if sizes[1:] else ""
    return f"{largest[-200:]!r}{others} ({format_bytes(sum(size for _, size in sizes))})"


def format_bytes(size: int) -> str:
    return f"{size / MIB:,.1f} MB" if size >= MIB // 10 else plural(size, "byte")


def is_digest(text: str) -> bool:
    return _DIGEST.fullmatch(text) is not None


def is_inner_path(path: bytes) -> bool:
    names = path.split(b"/")
    is_short = len(path) <= MAX_PATH_BYTES and max(map(len, names)) <= MAX_NAME_BYTES
    return is_short and b"\0" not in path and {b"", b".", b".."}.isdisjoint(names)


def find_listing_fault(entries: Collection[Entry]) -> str | None:
    if len(entries) > MAX_FILES:
        return f"the listing has {len(entries):,} entries. Send at most {MAX_FILES:,}."
    for each in entries:
        if not is_inner_path(each.path):
            return f"{each.name[:200]!a} is too long, or outside the folder. Leave it out."
        is_whole = each.size >= 0 and len(each.pieces) == -(-each.size // PIECE_BYTES)
        has_target = 0 < len(each.target) <= MAX_PATH_BYTES and b"\0" not in each.target
        if not (
            is_whole
            and all(map(is_digest, each.pieces))
            and has_target == (each.kind is FileKind.LINK)
            and (each.kind is FileKind.FILE or not each.size)
            and 0 <= each.mode <= MODE_BITS
            and 0 <= each.modified_ns < 2**63
        ):
            return f"the entry of {each.name[:200]!a} is not as /openapi.json says. Correct it."
    return None
