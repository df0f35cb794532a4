"""The output tee: copies a run's output to its --output and --errors files, and to the supervisor.

It is a separate process for two reasons. The files are opened and written as the job's owner, under
that account's quota. And a slow shared disk holds up only the job, never its supervisor.

In a job with roles, it also starts each line with the name of the role that wrote it.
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

Pipes = tuple[int, int]  # the writing ends for standard output and error


def start(request: RunRequest, capture: Pipes) -> tuple[int | None, dict[str, Pipes]]:
    """Returns the tee's pid, and each role's pipes. A job with no roles has only the role "".

    `capture` has the supervisor's pipes. A job with no roles and no file writes straight to those,
    and has no tee. A tee exits once all its writers have.
    """
    writers = {request.role_of(rank): list(capture) for rank in range(len(request.ranks))}
    sources: dict[int, tuple[_Copy, str]] = {}
    for stream, path in enumerate((request.output, request.errors or request.output), 1):
        copy = _Copy(stream, path, request.locks_files)
        for role in (role for role in writers if role or path):
            reader, writers[role][stream - 1] = os.pipe()
            sources[reader] = copy, role
    pid = (os.fork() or _become_tee(request, sources, capture)) if sources else None
    for reader in sources:
        os.close(reader)
    return pid, {role: (output, errors) for role, (output, errors) in writers.items()}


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
    request: RunRequest, sources: dict[int, tuple["_Copy", str]], capture: Pipes
) -> NoReturn:
    code, copies = 1, {copy for copy, _ in sources.values()}
    try:
        linux.set_process_name("tenure-output")
        linux.set_all_signals(signal.SIG_IGN)  # The job may signal all of its account's processes.
        os.dup2(capture[0], 1)
        os.dup2(capture[1], 2)
        linux.close_all_but(sources)
        with suppress(CannotStart, OSError, ValueError):  # The main process reports these.
            accounts.switch_account(request.account)
            request.set_umask()
            for copy in copies:
                copy.open()
        _copy_until_closed(sources)
        code = FILE_INCOMPLETE_CODE if any(copy.has_failed for copy in copies) else 0
    finally:
        os._exit(code)


def _copy_until_closed(sources: dict[int, tuple["_Copy", str]]) -> None:
    poll = select.poll()
    for reader in sources:
        poll.register(reader, select.POLLIN)
    while sources:
        for reader, _ in poll.poll():
            copy, role = sources[reader]
            if data := os.read(reader, CHUNK_BYTES):
                copy.write(copy.labels.add(role, data) if role else data)
                continue
            poll.unregister(reader)
            del sources[reader]
            if all(other is not copy for other, _ in sources.values()):
                copy.close()


class LineLabels:
    """Merges what several roles write to one stream, so that no line has the words of two."""

    def __init__(self) -> None:
        self._writing = ""  # the role that has begun the last line, and not ended it
        self._interrupted: set[str] = set()

    def add(self, role: str, data: bytes) -> bytes:
        if role in self._interrupted:  # Its line has been ended for it.
            self._interrupted.remove(role)
            data = data.removeprefix(b"\n")
        labelled = bytearray()
        for line in data.splitlines(keepends=True):
            if self._writing not in ("", role):
                self._interrupted.add(self._writing)
                labelled += b"\n"
            labelled += line if self._writing == role else b"[%s] %s" % (role.encode(), line)
            self._writing = "" if line.endswith((b"\n", b"\r")) else role
        return bytes(labelled)


class _Copy:
    """Writes one of the job's streams to the tee's own `stream`, and to a file if it has a path."""

    def __init__(self, stream: int, path: str, locks: bool) -> None:
        self._stream = stream
        self._locks = locks
        self._path = path
        self._file: int | None = None
        self.labels = LineLabels()
        self.has_failed = False

    def open(self) -> None:
        self._file = _open(self._path) if self._path else None

    def write(self, data: bytes) -> None:
        linux.write_all(self._stream, data)
        if self._file is None:
            self.has_failed = bool(self._path)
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
