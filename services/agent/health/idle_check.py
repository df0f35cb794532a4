"""Runs the idle check that the scheduler has ordered, and kills it once the order is gone.

The scheduler decides what a result means. An agent that restarts in the middle kills what is left
of the check and reports that, so that the scheduler orders it again with a new deadline.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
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

MAX_INTERRUPTIONS = 3  # After this many in a row, the check itself seems to stop the agent.


class _Record(NamedTuple):
    """The last check that was started."""

    boot: str = ""
    pid: int = 0
    start: int = 0
    cluster: str = ""
    number: int = 0
    interruptions: int = 0  # of the tries just before it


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
        self._left = _Record()  # by the agent before this one
        self._interruptions = 0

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
        if (order.cluster, check.number) != (self._left.cluster, self._left.number):
            on_start = partial(self._io.run, self._write_record, order)
            command = CheckCommand(name, check.command, _variables(order), on_start)
            ran = await command.run("it", order.timeout)
            detail, self._interruptions = ran.result.detail[:MAX_TEXT_LENGTH], 0
            ended = CheckEnded(name, check.number, ran.code == 0, detail)
        elif (count := self._left.interruptions + 1) < MAX_INTERRUPTIONS:
            self._interruptions = count
            ended = CheckEnded(name, check.number, False, interrupted=True)
        else:
            detail = f"the agent stopped in {count} tries in a row"
            ended = CheckEnded(name, check.number, False, detail)
        if order is self._order:
            self._ended = ended
            self._on_change()

    def _write_record(self, order: _Order, pid: int) -> None:
        with suppress(OSError):
            if process := process_tree.inspect(pid):
                tried = order.cluster, order.check.number, self._interruptions
                record = _Record(boot_id(), pid, process.start, *tried)
                write_slot(self._record_file, record._asdict(), durable=True)

    def _kill_leftover(self) -> None:
        """An agent that was killed leaves its check running, which would keep the GPUs busy."""
        with suppress(OSError, ValueError, TypeError):
            self._left = record = _Record(**read_slot(self._record_file) or {})
            if record.boot == boot_id():
                process = process_tree.Process(record.pid, 0, record.start, "")
                if not process.has_ended():
                    process_tree.kill_command(record.pid)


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
