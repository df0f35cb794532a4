"""Notices that the code in a job's folder is not what its last run had, or what was submitted."""

import os
from contextlib import suppress
from functools import partial
from typing import Any

from tenure.schemas.errors import TenureError
from tenure.schemas.system.git import COMMIT_SECONDS, commit_of, describe_commit
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.links.link import ControlLink
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.supervisor import accounts
from tenure.services.agent.supervisor.start_errors import CannotStart


async def describe_code_change(
    link: ControlLink, host: str, id: RunId, folder: str, account: str | None, last: str
) -> list[str]:
    """A note for the run's output, if its code has changed. No failure here stops a launch."""
    found = ""
    with suppress(TimeoutError, CannotStart):
        found = await BlockingCaller().call(partial(_commit_of, folder, account), COMMIT_SECONDS)
    if found in ("", last):
        return []
    with suppress(TenureError):  # The next run then compares with an older commit.
        await link.note_commit(host, id.job, found)
    since = "its last run" if id.run > 1 else "it was submitted"
    return [
        f"the job's code has changed since {since}: it was {describe_commit(last)}, and is now "
        f"{describe_commit(found)}. With --snapshot, every run gets the same code."
    ]


def _commit_of(folder: str, account: str | None) -> str:
    """Git runs as the job's owner, since a repository's settings can make it run any program."""
    ids: dict[str, Any] = {}
    if account is not None:
        owner = accounts.account_of(account)
        groups = os.getgrouplist(account, owner.pw_gid)
        ids = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": groups}
    environment = accounts.plain_environment(ids.get("user", os.getuid()))
    return commit_of(folder, cwd="/", env=environment | {"PATH": accounts.agent_path()}, **ids)
