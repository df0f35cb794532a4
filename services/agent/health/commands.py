"""Starts and kills the site's shell commands, each in a session of its own."""

import asyncio
import os
import subprocess
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from tenure.schemas.http.credentials import without_credentials
from tenure.services.agent.supervisor import process_tree

Child = subprocess.Popen[bytes]

# All hosts share one thread, so many pretend hosts slow their own checks, and never a launch.
_THREAD = ThreadPoolExecutor(1, "tenure-shell")


async def start(
    *script: str, host: str, stdin: int, output: int, variables: Mapping[str, str] | None = None
) -> Child:
    """`script` is a line for the shell, followed by its arguments from $0 on."""
    starting: Future[Child] = _THREAD.submit(
        subprocess.Popen,
        ["/bin/sh", "-c", *script],
        stdin=stdin,
        stdout=output,
        stderr=subprocess.STDOUT,
        env=without_credentials(os.environ) | {"TENURE_HOST": host, **(variables or {})},
        start_new_session=True,
    )
    try:
        return await asyncio.wrap_future(starting)
    except asyncio.CancelledError:
        _THREAD.submit(_kill_once_started, starting)
        raise


def kill(leader: int) -> None:
    _THREAD.submit(process_tree.kill_command, leader)


def _kill_once_started(starting: Future[Child]) -> None:
    if not starting.cancelled() and starting.exception() is None:
        process_tree.kill_command(starting.result().pid)
