"""Writes and locks a home's files. They hold secrets, so only their owner may read them."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.system.disk import atomic_write
from tenure.services.client.home import Home

ROOT_AGENT_FOLDER = Path("/var/lib/tenure-agent")


def make_private_folder(folder: Path) -> None:
    with reporting_write_errors(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = folder.stat().st_mode
        # Restricting a folder such as /tmp or /var would lock others out. It is safe to leave such
        # a folder open, because each file is private too.
        shared = mode & stat.S_ISVTX or any(entry.is_dir() for entry in folder.iterdir())
        if mode & 0o077 and not shared:
            folder.chmod(mode & 0o700)


def make_private_file(path: Path) -> None:
    """Create the file empty, before a library creates it readable by everyone."""
    make_private_folder(path.parent)
    with reporting_write_errors(path):
        path.touch(mode=0o600)


def write_private(path: Path, content: bytes) -> None:
    """Replace a file atomically. An unchanged file is left alone, so a full disk does no harm."""
    with reporting_write_errors(path):
        if not path.exists() or path.read_bytes() != content:
            with atomic_write(path) as file:
                file.write(content)


@contextmanager
def reporting_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Unavailable(
            f"cannot write {path}: {cause}. Check that its disk has free space and that "
            "this account may write there, or set TENURE_HOME to another folder."
        ) from error


@contextmanager
def lock_home(home: Home) -> Iterator[None]:
    """Let only one process at a time run a cluster from this home."""
    make_private_folder(home.path)
    path = home.path / "lock"
    with reporting_write_errors(path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        with reporting_write_errors(path):
            _take_lock(descriptor, home)
        yield
    finally:
        os.close(descriptor)


def _take_lock(descriptor: int, home: Home) -> None:
    import fcntl  # `tenure login` uses this module too, and loads nothing that only Unix has.

    try:
        # Children inherit flock's lock but not this one. Jobs outlive us, and must not hold it.
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        holder = os.read(descriptor, 16).strip()
        who = f" (process {int(holder)})" if holder.isdigit() else ""
        raise BadInput(
            f"a cluster is already running in {home.path}{who}. Use it or stop it, "
            "or set TENURE_HOME to another folder for a second cluster."
        ) from None
    with suppress(OSError):  # The pid is only for messages, so failing to write it is harmless.
        os.ftruncate(descriptor, 0)
        os.write(descriptor, b"%d\n" % os.getpid())


def default_agent_folder(host: str) -> Path:
    """Where `tenure agent` keeps its state if it is not given --state."""
    if os.geteuid() == 0 and not os.environ.get("TENURE_HOME"):
        return ROOT_AGENT_FOLDER
    return Home.find().path / "agents" / host  # Hosts often share a home folder over NFS.
