"""Asks git about a job's folder: its commit, and which of its files belong in a snapshot.

A commit is recorded as its id. If tracked files differ from it, `-dirty-` and a digest of the
differences follow, so that one uncommitted edit can be told from another.
"""

import hashlib
import os
import re
from pathlib import Path
from typing import Any

COMMIT_SECONDS = 3.0  # A job is not held up for longer by a large repository on a slow disk.
_DIRTY = "-dirty-"


def repository_of(folder: Path) -> Path | None:
    """The top of the working tree that holds the folder. It starts no process."""
    for each in (folder, *folder.parents):
        if os.path.lexists(each / ".git"):
            return each
    return None


def git(folder: Path | str, *arguments: str, **options: Any) -> bytes:
    """The command's output. Raises OSError if git is missing, fails, or passes its `timeout`."""
    import subprocess  # Outside a repository, `tenure submit` starts faster without it.

    # The monitor would leave a daemon behind.
    argv = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, **options)
    except subprocess.TimeoutExpired as error:
        raise TimeoutError(0, "git did not answer in time") from error
    if done.returncode:
        raise OSError(0, done.stderr.decode(errors="replace").strip().partition("\n")[0])
    return done.stdout


def commit_of(folder: Path | str, **options: Any) -> str:
    """Empty if git cannot tell. `options` are those of `subprocess.run`."""
    options["timeout"] = COMMIT_SECONDS
    try:
        commit = git(folder, "rev-parse", "--verify", "HEAD", **options).decode().strip()
        patch = git(folder, "diff-index", "--unified=0", "--full-index", commit, "--", **options)
    except (OSError, ValueError):
        return ""
    # These lines name the contents by their hashes, and so are the same from any version of git.
    contents = b"\n".join(re.findall(rb"(?m)^(?:index |\+Subproject commit ).*", patch))
    return f"{commit}{_DIRTY}{hashlib.sha256(contents).hexdigest()[:12]}" if patch else commit


def describe_commit(recorded: str) -> str:
    commit, is_dirty, changes = recorded.partition(_DIRTY)
    return f"{commit} (dirty: uncommitted changes {changes})" if is_dirty else commit
