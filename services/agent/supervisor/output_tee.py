"""The output tee: copies a run's output to its --output and --errors files, and to the supervisor.

It is a separate process for two reasons. The files are opened and written as the job's owner, under
that account's quota. And a slow shared disk holds up only the job, never its supervisor.
"""

import fcntl
import os
import select
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NoReturn

from tenure.services.agent.supervisor import accounts, linux
from tenure.services.agent.supervisor.run_folder import RunRequest
from tenure.services.agent.supervisor.start_errors import CannotStart, using_job_path

CHUNK_BYTES = 65536
FILE_INCOMPLETE_CODE = os.EX_IOERR  # the tee's exit code if a file lacks some of the output


def start(request: RunRequest, capture: tuple[int, int]) -> tuple[int | None, int, int]:
    """Returns the tee's pid, and the pipes for the job's standard output and error.

    `capture` has the supervisor's two pipes. A job that names no file writes straight to those, and
    has no tee. A tee exits once all its writers have.
    """
    if not (request.output or request.errors):
        return None, *capture
    writers, copies = list(capture), {}
    for stream, path in enumerate((request.output, request.errors or request.output), 1):
        if path:
            reader, writers[stream - 1] = os.pipe()
            copies[reader] = _FileCopy(stream, path, request.locks_files)
    pid = os.fork() or _become_tee(request, copies, capture)
    for reader in copies:
        os.close(reader)
    return pid, writers[0], writers[1]


def check_files(request: RunRequest) -> None:
    """A job must not start if its output would be lost."""
    for path in filter(None, (request.output, request.errors)):
        with using_job_path(
            "its output file cannot be opened",
            f"the file {path!r} cannot be opened for output",
            "Name a file that the job's account may write.",
        ):
            os.close(_open(path))


def _become_tee(
    request: RunRequest, copies: dict[int, "_FileCopy"], capture: tuple[int, int]
) -> NoReturn:
    code = 1
    try:
        linux.set_process_name("tenure-output")
        linux.set_all_signals(signal.SIG_IGN)  # The job may signal all of its account's processes.
        os.dup2(capture[0], 1)
        os.dup2(capture[1], 2)
        linux.close_all_but(copies)
        with suppress(CannotStart, OSError, ValueError):  # The main process reports these.
            accounts.switch_account(request.account)
            request.set_umask()
            for copy in copies.values():
                copy.open()
        _copy_until_closed(dict(copies))
        code = FILE_INCOMPLETE_CODE if any(copy.has_failed for copy in copies.values()) else 0
    finally:
        os._exit(code)


def _copy_until_closed(copies: dict[int, "_FileCopy"]) -> None:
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


class _FileCopy:
    """Writes one of the job's streams both to the tee's own `stream` and to a file."""

    def __init__(self, stream: int, path: str, locks: bool) -> None:
        self._stream = stream
        self._locks = locks
        self._path = path
        self._file: int | None = None
        self.has_failed = False

    def open(self) -> None:
        self._file = _open(self._path)

    def write(self, data: bytes) -> None:
        linux.write_all(self._stream, data)
        if self._file is None:
            self.has_failed = True
            return
        with self._reporting_errors(), _locked(self._file) if self._locks else nullcontext():
            linux.write_all(self._file, data)

    def close(self) -> None:
        if self._file is not None:
            with self._reporting_errors():  # NFS may report a full disk or quota only on close.
                os.close(self._file)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self.has_failed:
                note = f"\n[tenure: {self._path!a} lacks some of this output: {error.strerror}.]\n"
                linux.write_all(2, note.encode())
            self.has_failed = True


def _open(path: str) -> int:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
    file = os.open(path, flags | os.O_NONBLOCK, 0o666)  # A FIFO with no reader would block it.
    os.set_blocking(file, True)
    return file


@contextmanager
def _locked(file: int) -> Iterator[None]:
    """Makes appends safe on NFS, which refreshes the size on a lock, and flushes on an unlock."""
    with suppress(OSError):  # Some file systems have no locks.
        fcntl.lockf(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.lockf(file, fcntl.LOCK_UN)
