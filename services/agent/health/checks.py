"""Runs a check's shell command within a time limit, and keeps the last line of its output."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from tenure.schemas.config.health import Health
from tenure.schemas.hosts import Condition
from tenure.schemas.units import MIB, Millis, format_duration, seconds
from tenure.services.agent.blocking_call import BlockingCaller
from tenure.services.agent.discovery.accelerators import NVIDIA, Accelerators
from tenure.services.agent.health import fabric_probe, shell
from tenure.services.agent.health.results import WELL, CheckResult, degraded
from tenure.services.agent.supervisor.linux import read_ready
from tenure.services.agent.supervisor.scripts import TAIL_BYTES, describe_exit, last_line

LARGEST_PIPE_BYTES = 1024 * 1024


class CommandResult(NamedTuple):
    """`code` is None if the command did not end. Any failure gives a `finding` of degraded."""

    code: int | None
    last_line: str
    finding: CheckResult


class CheckCommand:
    def __init__(self, host: str, command: str) -> None:
        self._host = host
        self._command = command
        self._child: shell.Child | None = None

    async def run(self, name: str, timeout: Millis) -> CommandResult:
        code, tail = None, bytearray()
        try:
            async with asyncio.timeout(seconds(timeout)):
                code = await self._run(tail)
            what = f"{name} {describe_exit(code)}"
        except TimeoutError:
            what = f"{name} did not end in {format_duration(timeout)}"
        except OSError as error:
            what = f"{name} could not be started: {error.strerror}"
        line = last_line(bytes(tail))
        if line:  # Code 1 is how a check fails on purpose, so its own words are enough.
            what = line if code == 1 else f"{what}: {line}"
        return CommandResult(code, line, WELL if code == 0 else degraded(what))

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


# MERGED: One of the site's own checks: a shell command that exits 0 if the host is well.

# A dead host's runs are killed with no grace. Any exit code can come about by mistake, as 2 does
# for a script that is missing, so a check must say it in words.
SAYS_DEAD = re.compile(r"tenure: dead\b[\s:,.]*(.*)")


class SiteCheck:
    def __init__(self, host: str, command: str) -> None:
        self._command = command
        self._process = CheckCommand(host, command)

    async def look(self, health: Health) -> CheckResult:
        name = f"check {health.checks.index(self._command) + 1}"
        result = await self._process.run(name, health.check_timeout)
        if result.code and (said := SAYS_DEAD.match(result.last_line)):
            return CheckResult(Condition.DEAD, said[1] or f"{name} says so")
        return result.finding


# MERGED: The built-in check of free space where runs keep their records and output.


class DiskCheck:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._errands = BlockingCaller()

    async def look(self, health: Health) -> CheckResult:
        disk = f"the disk of {self._folder}"
        try:
            free = await self._errands.do(self._free_mb, seconds(health.check_timeout))
        except TimeoutError:
            return degraded(f"{disk} did not answer in {format_duration(health.check_timeout)}")
        except OSError as error:
            return degraded(f"{disk} cannot be used: {error.strerror}")
        if free >= health.min_free_disk_mib:
            return WELL
        # Not the amount: a host's reason repeats a finding whose words have changed.
        return degraded(f"{disk} has under {health.min_free_disk_mib:,} MB free (min_free_disk)")

    def _free_mb(self) -> int:
        return shutil.disk_usage(self._folder).free // MIB


# MERGED: The built-in check that a new process can load NVIDIA's driver, and finds the fabric up.


class FabricCheck:
    def __init__(self, host: str, found: Callable[[], Accelerators]) -> None:
        self._found = found
        self._probe = CheckCommand(host, shlex.join([sys.executable, "-P", fabric_probe.__file__]))

    async def look(self, health: Health) -> CheckResult:
        found = self._found()
        if found.vendor != NVIDIA or not found.uuids:
            return WELL
        result = await self._probe.run("the probe of NVIDIA's driver", health.check_timeout)
        return result.finding
