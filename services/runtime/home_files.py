"""Writes in a home, which holds tokens and passwords: only its owner may read them."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.system.disk import atomic_write
from tenure.services.client.home import Home


def make_private_folder(folder: Path) -> None:
    with reporting_write_errors(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = folder.stat().st_mode
        # Closing a folder such as /tmp or /var would lock others out. Our files are private too.
        shared = mode & stat.S_ISVTX or any(entry.is_dir() for entry in folder.iterdir())
        if mode & 0o077 and not shared:
            folder.chmod(mode & 0o700)


def make_private_file(path: Path) -> None:
    """Make it empty, before a library that would let everyone read it does."""
    make_private_folder(path.parent)
    with reporting_write_errors(path):
        path.touch(mode=0o600)


def write_private(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all. One that is right already needs no free space."""
    with reporting_write_errors(path):
        if not path.exists() or path.read_bytes() != content:
            with atomic_write(path) as file:
                file.write(content)


def is_output_shared() -> bool:
    """Whether standard output goes to systemd's journal, or to a file that others can read."""
    found = os.fstat(1)
    if os.environ.get("JOURNAL_STREAM") == f"{found.st_dev}:{found.st_ino}":
        return True
    if not (stat.S_ISREG(found.st_mode) and found.st_mode & (stat.S_IRGRP | stat.S_IROTH)):
        return False
    try:
        folders = Path("/proc/self/fd/1").readlink().parents
        return all(each.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) for each in folders)
    except OSError:
        return True


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Unavailable(
            f"cannot write {path}: {cause}. See that its disk has free space and that "
            "this account may write there, or set TENURE_HOME to another folder."
        ) from error


# MERGED: Lets one process at a time run a cluster from a home.


@contextmanager
def lock_home(home: Home) -> Iterator[None]:
    make_private_folder(home.path)
    path = home.path / "lock"
    with reporting_write_errors(path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        with reporting_write_errors(path):
            _take(descriptor, home)
        yield
    finally:
        os.close(descriptor)


def _take(descriptor: int, home: Home) -> None:
    try:
        # Unlike flock's, this lock passes to no child: jobs outlive us, and must not hold it.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        holder = os.read(descriptor, 16).strip()
        who = f" (process {int(holder)})" if holder.isdigit() else ""
        raise BadInput(
            f"a cluster is already running in {home.path}{who}. Use it or stop it, "
            "or set TENURE_HOME to another folder for a second cluster."
        ) from None
    with suppress(OSError):  # The number only serves the message above.
        os.ftruncate(descriptor, 0)
        os.write(descriptor, b"%d\n" % os.getpid())


# MERGED: Where `tenure agent` keeps its state, unless it is told.

ROOT_AGENT_FOLDER = Path("/var/lib/tenure-agent")


def default_agent_folder(host: str) -> Path:
    if os.geteuid() == 0 and not os.environ.get("TENURE_HOME"):
        return ROOT_AGENT_FOLDER
    return Home.find().path / "agents" / host  # Hosts often share their users' home folders.
