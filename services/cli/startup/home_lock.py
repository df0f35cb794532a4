"""Lets one process at a time run a cluster from a home."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tenure.schemas.errors import BadInput
from tenure.services.cli.private_files import make_private_folder, writing
from tenure.services.client.home import Home


@contextmanager
def locked(home: Home) -> Iterator[None]:
    make_private_folder(home.path)
    path = home.path / "lock"
    with writing(path):
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        with writing(path):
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
