"""Runs a repair at most once, though it may kill the agent or reboot the machine.

The command outlives the agent. The next agent finds it on record, and waits for it or goes on.
"""

import asyncio
import logging
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tenure.schemas.units import SECOND, Millis, format_duration, seconds
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.health import shell
from tenure.services.agent.health.checks import CheckCommand
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.run_folder import boot_id, read_slot, sync_folders, write_slot
from tenure.services.agent.supervisor.scripts import TAIL_BYTES, describe_exit, last_line

# The shell is started first, so that its pid is on record before the command can do anything.
WHEN_TOLD = 'read -r go && exec /bin/sh -c "$0" </dev/null'

logger = logging.getLogger(__name__)


class RepairOrder(NamedTuple):
    cluster: str
    number: int
    command: str


class RepairResult(NamedTuple):
    """`deadline` is the monotonic time at which `repair_timeout` ends."""

    deadline: float
    fault: str = ""
    has_rebooted: bool = False


class _Record(NamedTuple):
    cluster: str = ""
    number: int = 0
    unix_time: float = 0
    boot: str = ""
    pid: int = 0
    start_ticks: int = 0

    def is_running(self) -> bool:
        process = process_tree.inspect(self.pid)
        with suppress(psutil.Error):
            if process is not None and process.start == self.start_ticks:
                return psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        return False


class Repairer:
    def __init__(self, host: str, folder: Path, disk: IoThreads, is_real: bool) -> None:
        self._host = host
        self._slot = folder / "repair"
        self._log = folder / "repair.log"
        self._disk = disk
        self._is_real = is_real

    def take_room(self) -> None:
        """The fault to repair may be a full disk. This blocks."""
        with suppress(OSError):
            if not self._slot.exists():
                write_slot(self._slot, {}, durable=False)

    async def carry_out(self, order: RepairOrder, timeout: Millis) -> RepairResult:
        record, limit = await self._disk.do(self._read), seconds(timeout)
        is_begun = record.cluster == order.cluster and record.number >= order.number
        spent = min(max(time.time() - record.unix_time, 0), limit) if is_begun else 0
        deadline = time.monotonic() + limit - spent
        if is_begun and record.boot != boot_id():
            return RepairResult(deadline, has_rebooted=True)
        try:
            async with asyncio.timeout(limit - spent):
                if is_begun:
                    await shell.until(lambda: not record.is_running())
                fault = "" if is_begun else await self._run(order)
                if self._is_real:
                    await wait_while_going_down(self._host)
        except TimeoutError:
            record = await self._disk.do(self._read)
            if record.boot == boot_id() and record.is_running():
                shell.kill(record.pid)
            return RepairResult(deadline, f"the repair did not end in {format_duration(timeout)}")
        return RepairResult(deadline, fault)

    async def _run(self, order: RepairOrder) -> str:
        """What went wrong, if anything."""
        logger.info("%s runs a repair", self._host, extra={"host": self._host})
        try:
            child = await self._start(order)
        except OSError as error:
            return f"the repair could not be started: {error.strerror}"
        await shell.until(lambda: child.poll() is not None)
        if not child.returncode:
            return ""
        what = f"the repair {describe_exit(child.returncode)}"
        line = await self._disk.do(self._last_line)
        return f"{what}: {line}" if line else what

    async def _start(self, order: RepairOrder) -> shell.Child:
        output = await self._disk.do(self._open_log)
        try:
            child = await shell.start(
                WHEN_TOLD, order.command, host=self._host, stdin=subprocess.PIPE, output=output
            )
        finally:
            os.close(output)
        assert child.stdin is not None
        with child.stdin:
            await self._disk.do(self._write, order, child.pid)
            child.stdin.write(b"go\n")
        return child

    def _read(self) -> _Record:
        try:
            return _Record(**read_slot(self._slot) or {})
        except (OSError, ValueError, TypeError) as error:
            logger.warning("cannot read %s, so a repair may run again: %s", self._slot, error)
            return _Record()

    def _write(self, order: RepairOrder, pid: int) -> None:
        process = process_tree.inspect(pid)
        ticks = process.start if process else 0
        record = _Record(order.cluster, order.number, time.time(), boot_id(), pid, ticks)
        write_slot(self._slot, record._asdict(), durable=True)
        sync_folders(self._slot.parent)

    def _open_log(self) -> int:
        """Not a pipe, which would break if the repair stopped the agent."""
        try:
            return os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        except OSError:
            return os.open(os.devnull, os.O_WRONLY)

    def _last_line(self) -> str:
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - TAIL_BYTES))
            return last_line(log.read(TAIL_BYTES))
        return ""


# MERGED: Notices a reboot that is under way: `systemctl reboot` returns before the machine goes down.
# MERGED:
# MERGED: Checks that ran in that gap would blame the reboot for not helping, or give a dying host new runs.

SHUTDOWN_POLL_SECONDS = 2.0

# In turn: a shutdown that is scheduled, has begun, or is delayed by an inhibitor.
IS_GOING_DOWN = """
[ -e /run/systemd/shutdown/scheduled ] ||
[ "$(systemctl is-system-running)" = stopping ] ||
[ "$(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 \
     org.freedesktop.login1.Manager PreparingForShutdown)" = "b true" ]
"""


async def wait_while_going_down(host: str) -> None:
    """If the machine does go down, the agent ends in here."""
    probe = CheckCommand(host, IS_GOING_DOWN)
    while True:
        await asyncio.sleep(SHUTDOWN_POLL_SECONDS)
        if (await probe.run("the test for a shutdown", 10 * SECOND)).code != 0:
            return
