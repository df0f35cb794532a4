"""Finds the commit of a job's folder, without slowing a loop that submits thousands of jobs."""

import time
from pathlib import Path

from tenure.schemas.system.git import commit_of, repository_of

# Git is asked afresh for every job, until that takes over a tenth of the time. The last answer
# then stands in between.
TIME_SHARE = 0.1
BURST_SECONDS = 0.2


class CommitFinder:
    def __init__(self) -> None:
        self._last: tuple[Path | None, str] = None, ""  # a folder, and its commit
        self._paid_until = 0.0

    def find(self, folder: Path) -> str:
        began, (last_folder, commit) = time.monotonic(), self._last
        if folder == last_folder and self._paid_until > began + BURST_SECONDS / TIME_SHARE:
            return commit
        commit = commit_of(folder) if repository_of(folder) else ""
        cost = (time.monotonic() - began) / TIME_SHARE
        self._last, self._paid_until = (folder, commit), max(self._paid_until, began) + cost
        return commit
