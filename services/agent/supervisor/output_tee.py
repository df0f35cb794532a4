"""The scribe: copies a run's output to the files that its job named, and on to the supervisor.

It is a process of its own so that the files are opened and written as the job's owner, under that
account's quota, and so that a slow shared disk holds up the job and never its supervisor.
"""

import fcntl
import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

from tenure.services.agent.supervisor import accounts
from tenure.services.agent.supervisor.linux import close_all_but, set_all_signals, set_name
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.start_errors import (
    CannotStart,
    StartBlame,
    blame_for,
    cause_of,
)

CHUNK_BYTES = 65536
FILE_CUT = os.EX_IOERR  # its exit code if a file lacks any of the output


class Scribe(NamedTuple):
    """`output` and `errors` are the pipes for the job to write. With no files, `pid` is None."""

    pid: int | None
    output: int
    errors: int


def start(request: RunRequest, supervisor: tuple[int, int]) -> Scribe:
    """It ends once all who write to it have. `supervisor` has the pipes of the two streams."""
    if not (request.output or request.errors):
        return Scribe(None, *supervisor)
    writers, copies = list(supervisor), {}
    for stream, path in enumerate((request.output, request.errors or request.output), 1):
        if path:
            reader, writers[stream - 1] = os.pipe()
            copies[reader] = _Copy(stream, path, request.locks_files)
    pid = os.fork() or _become_scribe(request, copies, supervisor)
    for reader in copies:
        os.close(reader)
    return Scribe(pid, *writers)


def check_files(request: RunRequest) -> None:
    """A job whose output would be lost must not start."""
    for path in filter(None, (request.output, request.errors)):
        try:
            os.close(_open(path))
        except (OSError, ValueError) as error:
            raise CannotStart(
                "its output file cannot be opened",
                f"the file {path!r} cannot be opened for output: {cause_of(error)}. "
                "Name a file that the job's account may write.",
                blame=blame_for(error, StartBlame.EITHER),
            ) from error


def _open(path: str) -> int:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
    file = os.open(path, flags | os.O_NONBLOCK, 0o666)  # A FIFO with no reader would hang it.
    os.set_blocking(file, True)
    return file


def _become_scribe(
    request: RunRequest, copies: dict[int, "_Copy"], supervisor: tuple[int, int]
) -> NoReturn:
    code = 1
    try:
        set_name("tenure-output")
        set_all_signals(signal.SIG_IGN)  # The job may signal all of its account's processes.
        os.dup2(supervisor[0], 1)
        os.dup2(supervisor[1], 2)
        close_all_but(copies)
        with suppress(CannotStart, OSError, ValueError):  # The main process tells of these.
            accounts.switch_account(request.account)
            request.take_umask()
            for copy in copies.values():
                copy.open()
        _copy_to_the_end(dict(copies))
        code = FILE_CUT if any(copy.has_failed for copy in copies.values()) else 0
    finally:
        os._exit(code)


class _Copy:
    def __init__(self, stream: int, path: str, locks: bool) -> None:
        self._stream = stream
        self._locks = locks
        self._path = path
        self._file: int | None = None
        self.has_failed = False

    def open(self) -> None:
        self._file = _open(self._path)

    def write(self, data: bytes) -> None:
        _write_all(self._stream, data)
        if self._file is None:
            self.has_failed = True
            return
        with self._noting_faults(), _locked(self._file) if self._locks else nullcontext():
            _write_all(self._file, data)

    def close(self) -> None:
        """NFS may tell of a full disk or quota only now."""
        if self._file is not None:
            with self._noting_faults():
                os.close(self._file)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self.has_failed:
                note = f"\n[tenure: {self._path!a} lacks some of this output: {error.strerror}.]\n"
                _write_all(2, note.encode())
            self.has_failed = True


@contextmanager
def _locked(file: int) -> Iterator[None]:
    """An NFS client asks for the file's size as it takes a lock, and flushes as it gives it up."""
    with suppress(OSError):  # Some file systems have no locks.
        fcntl.lockf(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(file, fcntl.LOCK_UN)


def _copy_to_the_end(copies: dict[int, _Copy]) -> None:
    poll = select.poll()
    for reader in copies:
        poll.register(reader, select.POLLIN)
    while copies:
        for reader, _ in poll.poll():
            if data := os.read(reader, CHUNK_BYTES):
                copies[reader].write(data)
            else:
                poll.unregister(reader)
                copies.pop(reader).close()


def _write_all(file: int, data: bytes) -> None:
    while data:
        data = data[os.write(file, data) :]
