"""Finds the commit of a job's folder, without slowing `tenure submit` or a loop of submissions."""

import os
import signal
import time
from contextlib import suppress
from functools import partial

from tenure.schemas.system.git import COMMIT_SECONDS, commit_of, git_command, repository_of
from tenure.services.client.transport import is_readable

# Git is asked afresh for every job, until that takes over a tenth of the time. The last answer
# then stands in between, unless git has changed the repository.
TIME_SHARE = 0.1
BURST_SECONDS = 0.2
READ_BYTES = 1 << 16


class _CommitFinder:
    def __init__(self) -> None:
        self._last: tuple[str, int, str] = "", 0, ""  # a `.git`, its time, and the commit
        self._paid_until = 0.0

    def find(self, folder: str) -> str:
        """Empty outside a repository, or if git cannot tell."""
        if "\0" in folder or (top := repository_of(folder)) is None:
            return ""
        began, changed = time.monotonic(), 0
        with suppress(OSError):
            changed = (top / ".git").stat().st_mtime_ns
        is_too_often = self._paid_until > began + BURST_SECONDS / TIME_SHARE
        if is_too_often and self._last[:2] == (str(top), changed):
            return self._last[2]
        commit = commit_of(partial(_run_git, folder))
        cost = (time.monotonic() - began) / TIME_SHARE
        self._last, self._paid_until = (
            (str(top), changed, commit),
            max(self._paid_until, began) + cost,
        )
        return commit


find_commit = _CommitFinder().find


def _run_git(folder: str, *arguments: str) -> bytes:
    """Loading `subprocess` would take as long as git does."""
    reader, writer = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_RDWR, 0)]
    with os.fdopen(reader, "rb", buffering=0) as pipe:
        try:
            argv = git_command(folder, *arguments)
            pid = os.posix_spawnp(argv[0], argv, os.environ, file_actions=streams)
        finally:
            os.close(writer)
        output, deadline = bytearray(), time.monotonic() + COMMIT_SECONDS
        while (left := deadline - time.monotonic()) > 0 and is_readable(reader, left):
            if not (data := pipe.read(READ_BYTES)):
                break
            output += data
        else:
            os.kill(pid, signal.SIGKILL)
    if os.waitpid(pid, 0)[1]:
        raise OSError(0, "git failed, or did not answer in time")
    return bytes(output)
