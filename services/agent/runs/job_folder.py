"""A job's folder on this host, which holds its results and the copy of its snapshot.

    LOCAL_FOLDER/tenure-UID/CLUSTER-JOB/results     $TENURE_RESULTS
    LOCAL_FOLDER/tenure-UID/CLUSTER-JOB/work        the snapshot
    LOCAL_FOLDER/tenure-UID/CLUSTER-JOB.ended-RUN   the same, from a run's end until it is saved

The path is the same on every host, as a suspended run needs. `tenure-UID` is the agent's, so no
other account can take a job's name first. The agent only makes, renames and removes a job's folder
whole. All that reads or writes inside it runs in an `OwnerThread`. Every call here blocks.
"""

import asyncio
import errno
import logging
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from tenure.schemas.files import RESULTS
from tenure.schemas.system import file_trees
from tenure.schemas.system.file_trees import Found, inside
from tenure.services.agent.supervisor.accounts import access_files_as, account_of
from tenure.services.agent.supervisor.start_errors import CannotStart

T = TypeVar("T")

ENDED = ".ended-"
Stamp = tuple[int, int, int]  # It changes with any write to a file.

logger = logging.getLogger(__name__)


class NoAccount(OSError):
    """The job's owner has no account here that may run it."""


class OwnerThread:
    """Runs functions one at a time, in a thread that accesses files as the job's owner."""

    def __init__(self, account: str | None) -> None:
        self._account = account
        self._executor = ThreadPoolExecutor(1, "tenure-files")
        self._has_account = False

    async def __call__(self, function: Callable[[], T], /) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, self._run, function)

    async def close(self) -> None:
        """Waits for a call that was given up, since that may still be writing."""
        await asyncio.to_thread(self._executor.shutdown)

    def _run(self, function: Callable[[], T]) -> T:
        if not self._has_account:
            try:
                access_files_as(self._account)
            except CannotStart as error:
                raise NoAccount(errno.EPERM, error.detail) from error
            self._has_account = True
        return function()


def usual_path(local_folder: str, cluster: str, job: int) -> Path:
    return Path(local_folder, f"tenure-{os.geteuid()}", f"{cluster[:12]}-{job}")


def make_folder(usual: Path, account: str | None) -> Path:
    """Takes another name if the usual one is in use, as by another agent on the same machine."""
    try:
        _require_own(usual.parent)
    except OSError as error:
        usual = _spare_parent(f"{usual.parent}: {error.strerror}") / usual.name
    try:
        (folder := usual).mkdir(0o700)
    except FileExistsError:
        folder = Path(tempfile.mkdtemp(prefix=f"{usual.name}-", dir=usual.parent))
    (results := inside(folder, RESULTS)).mkdir(0o700)
    if account is not None:
        with suppress(CannotStart, PermissionError):  # The run fails to start, and says why.
            owner = account_of(account)
            for each in (results, folder):
                os.chown(each, owner.pw_uid, owner.pw_gid)
    return folder


@cache
def _spare_parent(fault: str) -> Path:
    """Most jobs keep no files, so they must not fail for lack of the usual folder."""
    (spare := Path(tempfile.mkdtemp(prefix="tenure-"))).chmod(0o711)
    logger.warning("cannot use %s. Jobs' files go in %s instead. See local_folder.", fault, spare)
    return spare


def _require_own(parent: Path) -> None:
    with suppress(FileExistsError):
        parent.mkdir()
    found = parent.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
        if os.geteuid():
            raise OSError(errno.EPERM, "another account has made it")
        parent.rename(f"{parent}.taken-{os.urandom(4).hex()}")
        return _require_own(parent)
    if stat.S_IMODE(found.st_mode) != 0o711:
        parent.chmod(0o711)
    return None


def remove_if_unused(folder: Path) -> bool:
    """Whether it held only an empty `results`, as for most jobs. If so, it is removed."""
    with suppress(OSError):
        if os.listdir(os.fsencode(folder)) == [RESULTS]:  # noqa: PTH208 (Path takes no bytes)
            inside(folder, RESULTS).rmdir()
            folder.rmdir()
            return True
    return False


def remove_folder(folder: Path) -> None:
    """A folder with a mount in it stays, since what is mounted there is not the job's to lose."""
    if not _mounts_in(folder):
        shutil.rmtree(folder, ignore_errors=True)


def remove_old_folders(parent: Path, kept_seconds: float) -> None:
    """Removes the files that could not be saved, once they are as old as saved ones may be."""
    with suppress(OSError):
        for folder in parent.glob(f"*{ENDED}*"):
            if folder.lstat().st_ctime < time.time() - kept_seconds:
                remove_folder(folder)


def list_files(folder: Path, with_caches: bool = True) -> list[Found]:
    """Call it as the owner. It opens any folder that the job has closed to itself."""
    mounts = _mounts_in(folder)

    def enter(found: Found) -> bool:
        if (path := inside(folder, found.path)) in mounts:
            return False
        if found.status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
            path.chmod(found.status.st_mode | stat.S_IRWXU)
        is_result = found.path.partition(b"/")[0] == RESULTS
        return with_caches or is_result or b"/" not in found.path or not file_trees.is_cache(path)

    return list(file_trees.walk(folder, enter))


def stamp_of(found: Found) -> Stamp:
    """A folder's size and times follow its files, so only its mode counts."""
    status = found.status
    if found.is_folder:
        return status.st_mode, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def keep_only(folder: Path, paths: Collection[bytes]) -> None:
    """Call it as the owner."""
    for found in reversed(list_files(folder)):
        if found.path not in paths:
            with suppress(OSError):
                (Path.rmdir if found.is_folder else Path.unlink)(inside(folder, found.path))


def move_files(source: Path, destination: Path) -> None:
    """Call it as the owner."""
    for found in list_files(source):
        if found.is_folder:
            inside(destination, found.path).mkdir(exist_ok=True)
        else:
            inside(source, found.path).replace(inside(destination, found.path))


def _mounts_in(folder: Path) -> set[Path]:
    """Only this table shows a bind mount from the same disk."""
    real = folder.resolve()
    points = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    plain = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), p) for p in points)
    paths = (Path(os.fsdecode(each)) for each in plain)
    return {folder / path.relative_to(real) for path in paths if path.is_relative_to(real)}
