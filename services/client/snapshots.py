"""Finds and reads the files that `--snapshot` copies."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.files import (
    Entry,
    FileKind,
    FolderSnapshot,
    format_bytes,
    parents_of,
    seen_by,
)
from tenure.schemas.http.files import SnapshotLimits
from tenure.schemas.system import file_trees
from tenure.schemas.system.file_trees import Found, inside
from tenure.schemas.system.git import git, repository_of
from tenure.schemas.system.text_files import read_text
from tenure.services.client.editable_installs import editable_folders
from tenure.services.client.home import Home

IGNORE_FILE = ".tenureignore"
_REMEDY = f"List data and checkpoints in {IGNORE_FILE} there, as you would in .gitignore."


class LocalSnapshot(NamedTuple):
    root: Path
    listing: FolderSnapshot


def read_snapshot(
    folder: Path, limits: SnapshotLimits, programs: Iterable[str] = ()
) -> LocalSnapshot:
    """A folder in a git repository brings the whole repository, since code imports from above."""
    with reporting_read_errors(folder):
        folder = folder.resolve(strict=True)
        root = _repository_for(folder)
        listed = _in_repository(root) if root else _in_plain_folder(folder)
        root = root or folder
        home = Home(Home.find().path.resolve())
        private = home.token_file if root.is_relative_to(home.path) else home.path
        listed = (each for each in listed if not inside(root, each.path).is_relative_to(private))
        found = list(islice(listed, limits.max_files + 1))
        _require_within(limits, found, root)
        entries = [file_trees.read_entry(root, each, root) for each in found]
        python_path = editable_folders(root, programs)
    # With no times, the same code makes the same snapshot.
    entries = [replace(each, modified_ns=0) for each in entries]
    subfolder = b"" if folder == root else os.fsencode(folder.relative_to(root).as_posix())
    entries += [Entry(subfolder, FileKind.FOLDER, 0o755)] if subfolder else []
    return LocalSnapshot(root, FolderSnapshot(tuple(seen_by(entries)), subfolder, python_path))


@contextmanager
def reporting_read_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise BadInput(
            f"cannot take a snapshot of {folder}: {where}{error.strerror}. "
            "See that git and all the files can be read, and submit again."
        ) from error


def _repository_for(folder: Path) -> Path | None:
    """A repository of the home's dotfiles is not the job's, nor is one that ignores its folder."""
    root = repository_of(str(folder))
    if root is None or root == folder:
        return root
    is_ignored = not _listed(folder, "--cached", "--others", "--exclude-standard")
    return None if is_ignored or root == Path.home().resolve() else root


def _listed(folder: Path, *flags: str, before: tuple[str, ...] = ()) -> set[bytes]:
    output = git(folder, *before, "ls-files", "-z", *flags)
    return {path.rstrip(b"/") for path in output.split(b"\0") if path}


def _own_exclusions(root: Path) -> list[str]:
    """The lines are read here, since git cannot read every encoding that an editor saves."""
    lines = read_text(root / IGNORE_FILE).splitlines() if (root / IGNORE_FILE).exists() else []
    return [f"--exclude={line}" for line in map(str.strip, lines) if line[:1] not in "#"]


def _in_repository(root: Path) -> Iterator[Found]:
    """What is tracked or not ignored, as it is on disk now."""
    own = _own_exclusions(root)
    paths = _listed(root, "--cached", "--others", "--exclude-standard", *own)
    paths -= _listed(root, "--cached", "--ignored", *own) if own else set()
    # Git still lists the files of a folder that has been replaced by a link.
    folders = {parent for path in paths for parent in parents_of(path)}
    links = {each for each in folders if inside(root, each).is_symlink()}
    for path in sorted(paths):
        if links.isdisjoint(parents_of(path)) and (found := file_trees.find(root, path)):
            yield found
            if found.is_folder and (inside(root, path) / ".git").exists():  # a submodule
                for each in _in_repository(inside(root, path)):
                    yield each._replace(path=path + b"/" + each.path)


def _in_plain_folder(root: Path) -> Iterator[Found]:
    ignored: set[bytes] = set()
    if own := _own_exclusions(root):
        with TemporaryDirectory() as empty:  # Git matches patterns only for a repository.
            git(empty, "init", "--bare")
            repository = f"--git-dir={empty}", f"--work-tree={root}"
            ignored = _listed(root, "--others", "--ignored", "--directory", *own, before=repository)

    def is_code(found: Found) -> bool:
        folder = inside(root, found.path)
        return not (found.path in ignored or folder.name == ".git" or file_trees.is_cache(folder))

    return (each for each in file_trees.walk(root, is_code) if each.path not in ignored)


def _require_within(limits: SnapshotLimits, found: list[Found], root: Path) -> None:
    if len(found) > limits.max_files:
        raise BadInput(f"{root} has over {limits.max_files:,} files for a snapshot. {_REMEDY}")
    if (size := sum(each.size for each in found)) > limits.max_bytes:
        largest = sorted(found, key=lambda each: -each.size)[:3]
        named = ", ".join(f"{os.fsdecode(f.path)!r} ({format_bytes(f.size)})" for f in largest)
        raise BadInput(
            f"a snapshot of {root} would take {format_bytes(size)}, and the limit is "
            f"{format_bytes(limits.max_bytes)} (max_snapshot). The largest: {named}. {_REMEDY}"
        )
