"""Finds which run each process on a GPU belongs to."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from tenure.services.agent.disk import Disk
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.run import Run
from tenure.services.agent.supervision import process_tree
from tenure.services.agent.supervision.run_folder import TAG_VARIABLE, Record
from tenure.services.agent.usage.probe import Reading


class Owners:
    def __init__(self, runs: Mapping[RunId, Run], disk: Disk) -> None:
        self._runs = runs
        self._disk = disk
        self._started: WeakKeyDictionary[Run, Record] = WeakKeyDictionary()

    async def records(self) -> dict[RunId, Record]:
        """Of the runs that have a supervisor now."""
        supervised = {id: run for id, run in self._runs.items() if run.process.is_supervised}
        for run in [run for run in supervised.values() if run not in self._started]:
            if (record := await self._disk.do(run.process.folder.read)).supervisor:
                self._started[run] = record
        return {id: self._started[run] for id, run in supervised.items() if run in self._started}

    async def named_in(self, gpus: list[Reading]) -> list[Reading]:
        owners: dict[int, RunId | None] = {}
        if pids := {tenant.pid for gpu in gpus for tenant in gpu.tenants or ()}:
            with suppress(OSError):  # The agent may be out of open files.
                owners = await self._disk.do(_owners_of, pids, await self.records())
        return [
            gpu._replace(tenants=tuple(t._replace(run=owners.get(t.pid)) for t in gpu.tenants))
            if gpu.tenants
            else gpu
            for gpu in gpus
        ]


def _owners_of(pids: Collection[int], records: Mapping[RunId, Record]) -> dict[int, RunId | None]:
    """By descent, or else by its tag: a container's daemon starts its processes elsewhere."""
    by_supervisor = {record.supervisor: id for id, record in records.items()}
    by_tag = {f"{TAG_VARIABLE}={record.tag}".encode(): id for id, record in records.items()}

    def candidates(pid: int) -> Iterator[RunId | None]:
        yield from map(by_supervisor.get, _ancestors(pid))
        with suppress(OSError):
            yield from map(by_tag.get, Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"))

    return {pid: next(filter(None, candidates(pid)), None) for pid in pids}


def _ancestors(pid: int) -> Iterator[int]:
    while process := process_tree.inspect(pid):
        yield (pid := process.parent)
