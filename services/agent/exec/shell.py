"""How the exec helper reaches a shell's server, which is its run's main process."""

import os
import socket
import time
from contextlib import suppress
from typing import Any

from tenure.services.agent.exec.session import SHELL, hand_over
from tenure.services.agent.supervisor.run_folder import RunRequest

SHELL_START_SECONDS = 30  # how long a client waits for a shell's server to start
SHELL_RETRY_SECONDS = 0.05


def hand_to_shell(connection: socket.socket, request: Any, tag: str) -> bool:
    """Returns False if the run has no shell's server."""
    for _ in range(round(SHELL_START_SECONDS / SHELL_RETRY_SECONDS)):
        with suppress(ConnectionRefusedError):
            hand_over(connection, request, tag, SHELL)
            return True
        time.sleep(SHELL_RETRY_SECONDS)
    return False


def as_in_shell(run: RunRequest) -> RunRequest:
    """Give a shell's run its folder and $TENURE_WORKSPACE, once its files have been restored."""
    if not (folder := run.shell_folder):
        return run
    if workspace := _ask_for_workspace(run.tag) if run.ranks else "":
        run = run._replace(variables=run.variables | {"TENURE_WORKSPACE": workspace})
    is_usable = os.access(f"{folder}/.", os.X_OK)
    return run._replace(folder=folder if is_usable else workspace or run.folder)


def _ask_for_workspace(tag: str) -> str:
    """Empty if the shell could not start."""
    ours, theirs = socket.socketpair()
    with ours, ours.makefile("rb") as answer:
        with theirs:
            hand_to_shell(theirs, {"wish": "workspace"}, tag)
        return os.fsdecode(answer.read())
