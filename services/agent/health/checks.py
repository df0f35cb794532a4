"""The site's own checks, and the built-in checks of the disk and of NVIDIA's fabric.

The built-in check of the GPUs themselves is in gpu_check.py.
"""

import asyncio
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from tenure.schemas.config.health import Health
from tenure.schemas.hosts import Condition
from tenure.schemas.units import MIB, Millis, format_duration, seconds
from tenure.services.agent.blocking_call import BlockingCaller, until
from tenure.services.agent.discovery.accelerators import NVIDIA, Accelerators
from tenure.services.agent.health import commands, fabric_probe
from tenure.services.agent.health.results import WELL, CheckResult, degraded
from tenure.services.agent.supervisor.linux import MAX_PIPE_BYTES, read_ready
from tenure.services.agent.supervisor.process_tree import send_signal
from tenure.services.agent.supervisor.scripts import TAIL_BYTES, describe_exit, last_line

# A dead host's runs are killed with no grace, so a check must ask for that in words. Any exit code
# can come about by mistake, as 2 does for a missing script.
SAYS_DEAD = re.compile(r"tenure: dead\b[\s:,.]*(.*)")


class SiteCheck:
    """A shell command from the configuration, which exits with 0 if the host is well."""

    def __init__(self, host: str, command: str) -> None:
        self._command = command
        self._process = CheckCommand(host, command)

    async def check(self, health: Health) -> CheckResult:
        name = f"check {health.checks.index(self._command) + 1}"
        ran = await self._process.run(name, health.check_timeout)
        if ran.code and (said := SAYS_DEAD.match(ran.last_line)):
            return CheckResult(Condition.DEAD, said[1] or f"{name} says so")
        return ran.result


class DiskCheck:
    """Checks for free space where runs keep their records and output."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._caller = BlockingCaller()

    async def check(self, health: Health) -> CheckResult:
        disk, measure = f"the disk of {self._folder}", partial(shutil.disk_usage, self._folder)
        try:
            usage = await self._caller.call(measure, seconds(health.check_timeout))
        except TimeoutError:
            return degraded(f"{disk} did not answer in {format_duration(health.check_timeout)}")
        except OSError as error:
            return degraded(f"{disk} cannot be used: {error.strerror}")
        if usage.free // MIB >= health.min_free_disk_mib:
            return WELL
        # The free amount is left out, since the host's reason would repeat each new wording.
        return degraded(f"{disk} has under {health.min_free_disk_mib:,} MB free (min_free_disk)")


class FabricCheck:
    """Checks that a new process can load NVIDIA's driver, and finds the NVLink fabric up."""

    def __init__(self, host: str, accelerators: Callable[[], Accelerators]) -> None:
        self._accelerators = accelerators
        self._probe = CheckCommand(host, shlex.join([sys.executable, "-P", fabric_probe.__file__]))

    async def check(self, health: Health) -> CheckResult:
        found = self._accelerators()
        if found.vendor != NVIDIA or not found.uuids:
            return WELL
        return (await self._probe.run("the probe of NVIDIA's driver", health.check_timeout)).result


class CommandResult(NamedTuple):
    code: int | None  # It is None if the command did not start, or did not end.
    last_line: str
    result: CheckResult  # Any failure counts as degraded.


class CheckCommand:
    """Runs a shell command within a time limit, and keeps the last line of its output."""

    def __init__(
        self,
        host: str,
        command: str,
        variables: Mapping[str, str] | None = None,
        on_start: Callable[[int], Awaitable[None]] | None = None,
    ) -> None:
        """`on_start` is given the pid of each process that it starts."""
        self._host = host
        self._variables = variables
        self._on_start = on_start
        self._command = command
        self._child: commands.Child | None = None

    async def run(self, name: str, timeout: Millis) -> CommandResult:
        code, tail = None, bytearray()
        try:
            async with asyncio.timeout(seconds(timeout)):
                code = await self._run(tail)
            detail = f"{name} {describe_exit(code)}"
        except TimeoutError:
            detail = f"{name} did not end in {format_duration(timeout)}"
        except OSError as error:
            detail = f"{name} could not be started: {error.strerror}"
        line = last_line(bytes(tail))
        if line:  # Code 1 is how a check fails on purpose, so then its own words are enough.
            detail = line if code == 1 else f"{detail}: {line}"
        return CommandResult(code, line, WELL if code == 0 else degraded(detail))

    async def _run(self, tail: bytearray) -> int:
        # A process that is stuck in a driver outlives SIGKILL, and copies of it must not pile up.
        await until(lambda: self._child is None or self._child.poll() is not None)
        self._child = child = await commands.start(
            self._command,
            host=self._host,
            stdin=subprocess.DEVNULL,
            output=subprocess.PIPE,
            variables=self._variables,
        )
        assert child.stdout is not None
        try:
            with _reading_tail(child.stdout, tail):
                if self._on_start:
                    await self._on_start(child.pid)
                await until(lambda: child.poll() is not None)
        except asyncio.CancelledError:
            commands.kill(child.pid)
            raise
        send_signal([-child.pid], signal.SIGKILL)  # It may have left processes in the background.
        return child.returncode


@contextmanager
def _reading_tail(pipe: IO[bytes], tail: bytearray) -> Iterator[None]:
    """Drains the pipe meanwhile, and keeps its last bytes in `tail`."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        data = read_ready(pipe.fileno(), MAX_PIPE_BYTES)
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
