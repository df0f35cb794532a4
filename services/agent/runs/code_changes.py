"""Notices that the code in a job's folder is not what its last run had, or what was submitted."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from tenure.schemas.system.git import COMMIT_SECONDS, commit_of, describe_commit, git
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.supervisor import accounts
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.start_errors import CannotStart

FRESH_SECONDS = 1.0


class CommitChecker:
    """An array's tasks start in quick succession, so git is not asked again for each first run."""

    def __init__(self) -> None:
        self._last = "", ""  # a folder, and its commit
        self._fresh_until = 0.0

    async def changed_commit(self, folder: str, account: str | None, last: str, run: int) -> str:
        """The folder's commit if git knows it and it is not `last`, or else nothing."""
        if run == 1 and self._last == (folder, last) and boot_seconds() < self._fresh_until:
            return ""
        found = ""
        with suppress(TimeoutError, CannotStart):
            ask = partial(_commit_of, folder, account)
            found = await BlockingCaller().call(ask, COMMIT_SECONDS)
        self._last, self._fresh_until = (folder, found or last), boot_seconds() + FRESH_SECONDS
        return "" if found == last else found


def describe_change(last: str, found: str, run: int) -> str:
    since = "its last run" if run > 1 else "it was submitted"
    return (
        f"the job's code has changed since {since}: it was {describe_commit(last)}, and is now "
        f"{describe_commit(found)}. With --snapshot, every run gets the same code."
    )


def _commit_of(folder: str, account: str | None) -> str:
    """Git runs as the job's owner, since a repository's settings can make it run any program."""
    options: dict[str, Any] = {"cwd": "/", "timeout": COMMIT_SECONDS}
    if account is not None:
        owner = accounts.account_of(account)
        groups = os.getgrouplist(account, owner.pw_gid)
        options |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": groups}
    environment = accounts.plain_environment(options.get("user", os.getuid()))
    environment["PATH"] = accounts.agent_path()
    return commit_of(partial(git, folder, env=environment, **options))
