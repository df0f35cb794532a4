"""Asks git about a job's folder: its commit, and which of its files belong in a snapshot.

A commit is recorded as its id. If tracked files differ from it, `-dirty-` and a digest of the
differences follow, so that one uncommitted edit can be told from another. Untracked files do not
count, since a job's own output is often among them.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

COMMIT_SECONDS = 3.0  # A job is not held up for longer by a large repository on a slow disk.
_DIRTY = "-dirty-"


def repository_of(folder: str) -> Path | None:
    """The top of the working tree that holds an absolute path. It starts no process."""
    while not os.access(f"{folder}/.git", os.F_OK):
        if not folder:
            return None
        folder = folder.rpartition("/")[0]
    return Path(folder or "/")


def git_command(folder: Path | str, *arguments: str) -> list[str]:
    """The monitor is turned off, since it would leave a daemon behind."""
    return ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]


def git(folder: Path | str, *arguments: str, **options: Any) -> bytes:
    """The command's output. Raises OSError if git is missing, fails, or passes its `timeout`."""
    import subprocess  # `tenure submit` starts faster without it.

    argv = git_command(folder, *arguments)
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, **options)
    except subprocess.TimeoutExpired as error:
        raise TimeoutError(0, "git did not answer in time") from error
    if done.returncode:
        raise OSError(0, done.stderr.decode(errors="replace").strip().partition("\n")[0])
    return bytes(done.stdout)


def commit_of(run_git: Callable[..., bytes]) -> str:
    """Empty if git cannot tell. `run_git` takes git's arguments, and works as `git` does."""
    try:
        commit = run_git("rev-parse", "--verify", "HEAD").decode().strip()
        patch = run_git("diff-index", "--unified=0", "--full-index", commit, "--")
    except (OSError, ValueError):
        return ""
    if not patch:
        return commit
    from hashlib import sha256

    # These lines name the contents by their hashes, and so are the same from any version of git.
    contents = b"\n".join(re.findall(rb"(?m)^(?:index |\+Subproject commit ).*", patch))
    return f"{commit}{_DIRTY}{sha256(contents).hexdigest()[:12]}"


def describe_commit(recorded: str) -> str:
    commit, is_dirty, changes = recorded.partition(_DIRTY)
    return f"{commit} (dirty: uncommitted changes {changes})" if is_dirty else commit
