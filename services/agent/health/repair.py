"""Runs a repair's command at most once, even if it kills the agent or reboots the machine.

The command outlives the agent. The next agent finds its record, and waits for it if it still runs.
"""

import asyncio
import logging
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.units import SECOND, Millis, format_duration, seconds
from tenure.services.agent.blocking_call import IoThreads, until
from tenure.services.agent.health import commands
from tenure.services.agent.health.checks import CheckCommand
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.run_folder import boot_id, read_slot, sync_folders, write_slot
from tenure.services.agent.supervisor.scripts import describe_exit, last_line_of

# The shell waits for a line before it runs the command, so that its pid is on record first.
GATED_SHELL = 'read -r go && exec /bin/sh -c "$0" </dev/null'
# This tests, in turn, for a shutdown that is scheduled, has begun, or is delayed by an inhibitor.
IS_SHUTTING_DOWN = """
[ -e /run/systemd/shutdown/scheduled ] ||
[ "$(systemctl is-system-running)" = stopping ] ||
[ "$(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 \
     org.freedesktop.login1.Manager PreparingForShutdown)" = "b true" ]
"""
SHUTDOWN_POLL_SECONDS = 2.0

logger = logging.getLogger(__name__)


class RepairOrder(NamedTuple):
    cluster: str
    number: int
    command: str


class RepairResult(NamedTuple):
    deadline: float  # This is the monotonic time at which `repair_timeout` ends.
    fault: str = ""
    has_rebooted: bool = False


class _RepairRecord(NamedTuple):
    cluster: str = ""
    number: int = 0
    unix_time: float = 0
    boot: str = ""
    pid: int = 0
    start_ticks: int = 0  # This tells the process from a later one with the same pid.

    def is_running(self) -> bool:
        return not process_tree.Process(self.pid, 0, self.start_ticks, "").has_ended()


class Repairer:
    def __init__(self, host: str, folder: Path, io: IoThreads, is_real: bool) -> None:
        self._host = host
        self._record_file = folder / "repair"
        self._log = folder / "repair.log"
        self._io = io
        self._is_real = is_real

    def reserve_space(self) -> None:
        """Creates the record's file early, since the fault to repair may be a full disk."""
        with suppress(OSError):
            if not self._record_file.exists():
                write_slot(self._record_file, {}, durable=False)

    async def run(self, order: RepairOrder, timeout: Millis) -> RepairResult:
        record, limit = await self._io.run(self._read_record), seconds(timeout)
        was_started = record.cluster == order.cluster and record.number >= order.number
        spent = min(max(time.time() - record.unix_time, 0), limit) if was_started else 0
        deadline = time.monotonic() + limit - spent
        if was_started and record.boot != boot_id():
            return RepairResult(deadline, has_rebooted=True)
        try:
            async with asyncio.timeout(limit - spent):
                if was_started:
                    await until(lambda: not record.is_running())
                fault = "" if was_started else await self._run_command(order)
                if self._is_real:
                    await self._wait_while_shutting_down()
        except TimeoutError:
            record = await self._io.run(self._read_record)
            if record.boot == boot_id() and record.is_running():
                commands.kill(record.pid)
            return RepairResult(deadline, f"the repair did not end in {format_duration(timeout)}")
        return RepairResult(deadline, fault)

    async def _run_command(self, order: RepairOrder) -> str:
        """Returns what went wrong, or empty."""
        logger.info("%s runs a repair", self._host, extra={"host": self._host})
        try:
            child = await self._start(order)
        except OSError as error:
            return f"the repair could not be started: {error.strerror}"
        await until(lambda: child.poll() is not None)
        if not child.returncode:
            return ""
        fault = f"the repair {describe_exit(child.returncode)}"
        line = await self._io.run(self._last_line)
        return f"{fault}: {line}" if line else fault

    async def _start(self, order: RepairOrder) -> commands.Child:
        output = await self._io.run(self._open_log)
        try:
            child = await commands.start(
                GATED_SHELL, order.command, host=self._host, stdin=subprocess.PIPE, output=output
            )
        finally:
            os.close(output)
        assert child.stdin is not None
        with child.stdin:
            await self._io.run(self._write_record, order, child.pid)
            child.stdin.write(b"go\n")
        return child

    async def _wait_while_shutting_down(self) -> None:
        """`systemctl reboot` returns before the machine goes down, and the agent then dies in here.

        Checks in that gap would find that the reboot did not help, or bring new runs to the host.
        """
        probe = CheckCommand(self._host, IS_SHUTTING_DOWN)
        while True:
            await asyncio.sleep(SHUTDOWN_POLL_SECONDS)
            if (await probe.run("the test for a shutdown", 10 * SECOND)).code != 0:
                return

    def _read_record(self) -> _RepairRecord:
        try:
            return _RepairRecord(**read_slot(self._record_file) or {})
        except (OSError, ValueError, TypeError) as error:
            logger.warning(
                "cannot read %s, so a repair may run again: %s", self._record_file, error
            )
            return _RepairRecord()

    def _write_record(self, order: RepairOrder, pid: int) -> None:
        process = process_tree.inspect(pid)
        ticks = process.start if process else 0
        record = _RepairRecord(order.cluster, order.number, time.time(), boot_id(), pid, ticks)
        write_slot(self._record_file, record._asdict(), durable=True)
        sync_folders(self._record_file.parent)

    def _open_log(self) -> int:
        """Output goes to a file, since a pipe would break if the repair stopped the agent."""
        try:
            return os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        except OSError:
            return os.open(os.devnull, os.O_WRONLY)

    def _last_line(self) -> str:
        with suppress(OSError), self._log.open("rb") as log:
            return last_line_of(log)
        return ""
