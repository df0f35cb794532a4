"""Starts and ends the site's commands, each in a process session of its own."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from tenure.schemas.http.credentials import without_credentials
from tenure.services.agent.patience import pauses
from tenure.services.agent.supervisor import process_tree

FIRST_POLL_SECONDS = 0.01
LONGEST_POLL_SECONDS = 0.25

Child = subprocess.Popen[bytes]

# One thread for all hosts: many pretend ones then slow their own checks, and never a job's launch.
_THREAD = ThreadPoolExecutor(1, "tenure-shell")


async def start(*script: str, host: str, stdin: int, output: int) -> Child:
    """`script` is a line for the shell, and then its arguments from $0 on."""
    starting = _THREAD.submit(partial(_spawn, script, host, stdin, output))
    try:
        return await asyncio.wrap_future(starting)
    except asyncio.CancelledError:
        _THREAD.submit(_abandon, starting)
        raise


def kill(leader: int) -> None:
    """Kill a command's process group, and what has left the group, as under `timeout`."""
    _THREAD.submit(_kill, leader)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


async def until(is_so: Callable[[], bool]) -> None:
    """It polls, since asyncio would spend a thread on each child, and for ever on a hung one."""
    waits = pauses(FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS)
    while not is_so():
        await asyncio.sleep(next(waits))


def _spawn(script: tuple[str, ...], host: str, stdin: int, output: int) -> Child:
    return subprocess.Popen(
        ["/bin/sh", "-c", *script],
        stdin=stdin,
        stdout=output,
        stderr=subprocess.STDOUT,
        env=without_credentials(os.environ) | {"TENURE_HOST": host},
        start_new_session=True,
    )


def _kill(leader: int) -> None:
    below = process_tree.descendants([leader])
    kill_group(leader)
    process_tree.send_signal(below, signal.SIGKILL)


def _abandon(starting: Future[Child]) -> None:
    if not starting.cancelled() and starting.exception() is None:
        _kill(starting.result().pid)
