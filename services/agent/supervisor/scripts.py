"""Runs a short command, such as a site script or `docker rm`, and waits for it to end."""

import os
import re
import subprocess
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from tenure.services.agent.supervisor import accounts, process_tree
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.start_errors import CannotStart, cause_of

CANCEL_CHECK_SECONDS = 0.05
TAIL_BYTES = 4096
MAX_LINE_LENGTH = 200

IsCancelled = Callable[[], bool]  # A long wait asks this, and gives up once it is true.


class Script(NamedTuple):
    title: str  # what messages call it
    argv: list[str]
    variables: dict[str, str]  # These are added to a plain environment.
    seconds: float  # It is killed after this long.
    account: str | None = None  # None is the agent's own.


def run(script: Script, is_cancelled: IsCancelled) -> str:
    """Returns what went wrong, or "". It returns only after the script's process has ended."""
    failure, last = execute(script, is_cancelled)
    return failure and f"{script.title} {failure}{last and ': '}{last}"


def query(script: Script, is_cancelled: IsCancelled) -> str | None:
    """Returns the last line that the script printed, or None if it failed."""
    failure, last = execute(script, is_cancelled)
    return None if failure else last


def describe_exit(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"


def last_line(output: bytes) -> str:
    """Colours and control codes are removed, because other people's terminals will show it."""
    text = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", output.decode(errors="replace"))
    line = "".join(text.strip().splitlines()[-1:])
    return "".join(c if c.isprintable() else " " for c in line).strip()[:MAX_LINE_LENGTH]


def last_line_of(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
    return last_line(file.read(TAIL_BYTES))


def execute(script: Script, is_cancelled: IsCancelled = lambda: False) -> tuple[str, str]:
    """Returns how it failed, or "", and the last line of its output."""
    try:
        # A pipe would be held open by any process that the command leaves running.
        with TemporaryFile() as output:
            return run_into(output, script, is_cancelled), last_line_of(output)
    except (OSError, ValueError, CannotStart) as error:
        return "could not be started", cause_of(error)


def run_into(output: IO[bytes], script: Script, is_cancelled: IsCancelled) -> str:
    """Returns how it failed, or "". It raises an error if the script cannot be started."""
    child = _spawn(script, output)
    try:
        return _wait(child, script.seconds, is_cancelled)
    finally:
        if child.poll() is None:
            process_tree.kill_command(child.pid)
            child.wait()


def _spawn(script: Script, output: IO[bytes]) -> subprocess.Popen[bytes]:
    ids: dict[str, Any] = {}
    if script.account is not None:
        account = accounts.account_of(script.account)
        groups = os.getgrouplist(script.account, account.pw_gid)
        ids = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    return subprocess.Popen(
        script.argv,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd="/",
        env=accounts.plain_environment(ids.get("user", os.getuid())) | script.variables,
        start_new_session=True,
        **ids,
    )


def _wait(child: subprocess.Popen[bytes], seconds: float, is_cancelled: IsCancelled) -> str:
    deadline = boot_seconds() + seconds
    while boot_seconds() < deadline:
        with suppress(subprocess.TimeoutExpired):
            code = child.wait(CANCEL_CHECK_SECONDS)
            return describe_exit(code) if code else ""
        if is_cancelled():
            return "was cancelled"
    return f"did not end in {seconds:g}s"
