"""One of the site's own checks: a shell command that exits 0 (well), 1 (degraded) or 2 (dead)."""

import asyncio
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from tenure.schemas.health import Condition, Health
from tenure.schemas.units import format_duration, seconds
from tenure.services.agent.health import shell
from tenure.services.agent.health.verdict import WELL, Finding, degraded
from tenure.services.agent.supervision.kernel import read_ready
from tenure.services.agent.supervision.scripts import TAIL_BYTES, ending, last_line

CONDITIONS = {1: Condition.DEGRADED, 2: Condition.DEAD}
LARGEST_PIPE_BYTES = 1024 * 1024


class SiteCheck:
    def __init__(self, host: str, command: str) -> None:
        self._host = host
        self._command = command
        self._child: shell.Child | None = None

    async def look(self, health: Health) -> Finding:
        name, tail = f"check {health.checks.index(self._command) + 1}", bytearray()
        try:
            async with asyncio.timeout(seconds(health.check_timeout)):
                code = await self._run(tail)
        except TimeoutError:
            return _odd(f"{name} did not end in {format_duration(health.check_timeout)}", tail)
        except OSError as error:
            return degraded(f"{name} could not be started: {error.strerror}")
        if code in CONDITIONS:
            detail = last_line(bytes(tail)) or f"{name} {ending(code)}"
            return Finding(CONDITIONS[code], detail)
        return _odd(f"{name} {ending(code)}", tail) if code else WELL

    async def _run(self, tail: bytearray) -> int:
        # A process that is stuck in a driver outlives SIGKILL. Such copies must not pile up.
        await shell.until(lambda: self._child is None or self._child.poll() is not None)
        self._child = child = await shell.start(
            self._command, host=self._host, stdin=subprocess.DEVNULL, output=subprocess.PIPE
        )
        assert child.stdout is not None
        try:
            with _keeping_the_end(child.stdout, tail):
                await shell.until(lambda: child.poll() is not None)
        except asyncio.CancelledError:
            shell.kill(child.pid)
            raise
        shell.kill_group(child.pid)  # what it left in the background
        return child.returncode


@contextmanager
def _keeping_the_end(pipe: IO[bytes], tail: bytearray) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def read() -> None:
        data = read_ready(pipe.fileno(), LARGEST_PIPE_BYTES)
        if data == b"":
            loop.remove_reader(pipe)
        tail[:] = (tail + (data or b""))[-TAIL_BYTES:]

    with pipe:
        os.set_blocking(pipe.fileno(), False)
        loop.add_reader(pipe, read)
        try:
            yield
        finally:
            read()
            loop.remove_reader(pipe)


def _odd(what: str, tail: bytearray) -> Finding:
    line = last_line(bytes(tail))
    return degraded(f"{what}: {line}" if line else what)
