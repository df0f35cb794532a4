"""Switches a forked process to the job owner's account, before it opens anything of the job's."""

import errno
import os
import pwd
import struct

from tenure.services.agent.supervisor.linux import system_call
from tenure.services.agent.supervisor.start_errors import CannotStart, StartBlame

PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin"


def switch_account(user: str | None) -> None:
    """With None, the process keeps the agent's account."""
    if user is None:
        return
    account = account_of(user)
    try:
        for stream in (1, 2):  # Otherwise the job could not open /dev/stdout.
            os.fchown(stream, account.pw_uid, account.pw_gid)
        become(account)
    except OSError as error:
        raise CannotStart(
            "the agent cannot switch to its owner's account",
            f"the agent cannot become {user!r}: {error.strerror}. "
            "Ask an administrator to start it as root, or with --shared-account.",
            blame=StartBlame.EITHER,
        ) from error


def become(account: pwd.struct_passwd) -> None:
    os.initgroups(account.pw_name, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)


def access_files_as(user: str | None) -> None:
    """Make this thread, and no other, access files as that account."""
    if user is None:
        return
    account = account_of(user)
    groups = os.getgrouplist(user, account.pw_gid)
    # The C library's `setgroups` would change every thread.
    system_call("setgroups", len(groups), struct.pack(f"{len(groups)}I", *groups))
    for name, number in (("setfsgid", account.pw_gid), ("setfsuid", account.pw_uid)):
        system_call(name, number)
        if system_call(name, number) != number:  # It never fails, but gives the old id.
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))


def account_of(user: str) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise CannotStart(
            "its owner has no account on the host",
            f"there is no account {user!r}, and jobs there run as their owners. "
            "Ask an administrator to create it, or to name your account with `tenure people`.",
            blame=StartBlame.EITHER,  # The host's directory service may be down.
        ) from None
    if account.pw_uid == 0:
        raise CannotStart(
            "no job may run as root",
            f"the account {user!r} is root, and no job may run as root. "
            "Submit with the token of an ordinary user.",
            blame=StartBlame.EITHER,  # The host inside `tenure up` would run it.
        )
    return account


def agent_path() -> str:
    """The agent's own PATH. The site chooses the runtimes and scripts, and a job must not."""
    return os.environ.get("PATH", PLAIN_PATH)


def agent_library_path() -> str:
    """In a container, often only this leads to the GPUs' driver."""
    return os.environ.get("LD_LIBRARY_PATH", "")


def plain_environment(uid: int) -> dict[str, str]:
    return {"PATH": PLAIN_PATH, "LANG": "C.UTF-8"} | identity_variables(uid)


def identity_variables(uid: int) -> dict[str, str]:
    try:
        account = pwd.getpwuid(uid)
    except KeyError:  # An account need not be listed, as in a container.
        return {}
    return {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
