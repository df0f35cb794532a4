"""Runs the idle check that the scheduler has ordered, and kills it once the order is gone.

The scheduler decides what a result means. An agent that restarts in the middle runs the check
again, once it has killed what is left of the first try.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.assignment import AssignedCheck, Assignment
from tenure.schemas.events import CheckEnded
from tenure.schemas.hosts import HostSpec
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.units import Millis
from tenure.services.agent.blocking_call import IoThreads
from tenure.services.agent.health.checks import CheckCommand
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.run_folder import boot_id, read_slot, write_slot


class _Order(NamedTuple):
    cluster: str
    check: AssignedCheck
    host: HostSpec
    timeout: Millis


class IdleChecker:
    def __init__(self, folder: Path, io: IoThreads, on_change: Callable[[], None]) -> None:
        self._record_file = folder / "idle-check"
        self._io = io
        self._on_change = on_change
        self._order: _Order | None = None
        self._order_changed = asyncio.Event()
        self._ended: CheckEnded | None = None

    def follow(self, assignment: Assignment, is_empty: bool) -> None:
        """A lost run may still be dying on a host that the scheduler takes for empty."""
        check, host, order = assignment.care.checking, assignment.joined, None
        if check and host and is_empty:
            order = _Order(assignment.cluster, check, host, assignment.health.idle_check_timeout)
        if (order and order[:2]) != (self._order and self._order[:2]):
            self._order, self._ended = order, None
            self._order_changed.set()

    def pending_reports(self) -> list[CheckEnded]:
        return [self._ended] if self._ended else []

    async def run(self) -> None:
        await self._io.run(self._kill_leftover)
        while True:
            self._order_changed.clear()
            async with asyncio.TaskGroup() as tasks:
                checking = tasks.create_task(self._check(self._order))
                await self._order_changed.wait()
                checking.cancel()

    async def _check(self, order: _Order | None) -> None:
        if order is None:
            return
        check, name = order.check, order.host.name
        command = CheckCommand(name, check.command, _variables(order), self._record_start)
        ran = await command.run("it", order.timeout)
        if order is self._order:
            detail = ran.result.detail[:MAX_TEXT_LENGTH]
            self._ended = CheckEnded(name, check.number, ran.code == 0, detail)
            self._on_change()

    async def _record_start(self, pid: int) -> None:
        await self._io.run(self._write_record, pid)

    def _write_record(self, pid: int) -> None:
        with suppress(OSError):
            if process := process_tree.inspect(pid):
                record = {"boot": boot_id(), "pid": pid, "start": process.start}
                write_slot(self._record_file, record, durable=False)

    def _kill_leftover(self) -> None:
        """An agent that was killed leaves its check running, which would keep the GPUs busy."""
        with suppress(OSError, ValueError):
            record = read_slot(self._record_file)
            if record and record["boot"] == boot_id():
                process = process_tree.Process(record["pid"], 0, record["start"], "")
                if not process.has_ended():
                    process_tree.kill_command(record["pid"])


def _variables(order: _Order) -> dict[str, str]:
    host = order.host
    variables = {
        "TENURE_POOL": host.pool,
        "TENURE_HOST_GPUS": str(host.gpus),
        "TENURE_HOST_ADDRESS": host.address or host.name,
    }
    if pairing := order.check.pairing:
        variables |= {
            "TENURE_PEER": pairing.peer,
            "TENURE_PEER_ADDRESS": pairing.peer_address,
            "TENURE_PAIR_RANK": str(pairing.rank),
            "TENURE_PAIR_PORT": str(pairing.port),
        }
    return variables
