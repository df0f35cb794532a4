"""Runs a command that serves a run and is no part of it, such as the site's scripts. It blocks."""

import os
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from tenure.services.agent.supervisor import accounts, process_tree
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.start_errors import CannotStart, cause_of

LOOK_SECONDS = 0.05
TAIL_BYTES = 4096
MAX_LINE_LENGTH = 200


class Script(NamedTuple):
    """`variables` are added to a plain environment. `account` is None for the agent's own."""

    title: str
    argv: list[str]
    variables: dict[str, str]
    seconds: float
    account: str | None = None


def run(script: Script, is_called_off: Callable[[], bool]) -> str:
    """What went wrong, or nothing. It returns only once the script's process has ended."""
    fault, said = _outcome(script, is_called_off)
    return fault and f"{script.title} {fault}{said and ': '}{said}"


def query(script: Script, is_called_off: Callable[[], bool]) -> str | None:
    """The last line that it printed, or None if it failed."""
    fault, said = _outcome(script, is_called_off)
    return None if fault else said


def _outcome(script: Script, is_called_off: Callable[[], bool]) -> tuple[str, str]:
    try:
        with TemporaryFile() as output:
            child = _spawn(script, output)
            try:
                fault = _wait(child, script.seconds, is_called_off)
            finally:
                _kill(child)
            output.seek(max(0, output.seek(0, os.SEEK_END) - TAIL_BYTES))
            said = last_line(output.read())
    except (OSError, ValueError, CannotStart) as error:
        fault, said = "could not be started", cause_of(error)
    return fault, said


def describe_exit(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"


def last_line(output: bytes) -> str:
    """It is shown on other people's terminals, so it loses its colours and control codes."""
    text = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", output.decode(errors="replace"))
    line = "".join(text.strip().splitlines()[-1:])
    return "".join(c if c.isprintable() else " " for c in line).strip()[:MAX_LINE_LENGTH]


def _spawn(script: Script, output: IO[bytes]) -> subprocess.Popen[bytes]:
    switch: dict[str, Any] = {}
    if script.account is not None:
        account = accounts.account_of(script.account)
        groups = os.getgrouplist(script.account, account.pw_gid)
        switch = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": groups}
    return subprocess.Popen(
        script.argv,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd="/",
        env=accounts.plain_environment(switch.get("user", os.getuid())) | script.variables,
        start_new_session=True,
        **switch,
    )


def _wait(child: subprocess.Popen[bytes], seconds: float, is_called_off: Callable[[], bool]) -> str:
    deadline = boot_seconds() + seconds
    while boot_seconds() < deadline:
        with suppress(subprocess.TimeoutExpired):
            code = child.wait(LOOK_SECONDS)
            return describe_exit(code) if code else ""
        if is_called_off():
            return "was called off"
    return f"did not end in {seconds:g}s"


def _kill(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        process_tree.send_signal(
            [-child.pid, *process_tree.descendants([child.pid])], signal.SIGKILL
        )
        child.wait()
