"""Prints the records of a job's steps, in its main process."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from tenure.services.slurm.components import Component
from tenure.services.slurm.notation import compress_hosts
from tenure.services.slurm.running.allocator import HostAllocation
from tenure.services.slurm.step_records import BATCH, StepRecord, Use

MAX_NAME_LENGTH = 256


class StepLog:
    def __init__(self, components: Sequence[Component]) -> None:
        self._gpus = {
            host: gpus
            for each in components
            for host, gpus in zip(each.hosts, each.layout.gpus_by_node, strict=True)
        }
        self._first = components[0]
        self._open: dict[str, StepRecord] = {}
        self._under_script = Use()

    def begin_script(self) -> None:
        first, cpus = self._first.hosts[0], self._first.layout.cpus
        self._begin(StepRecord(BATCH, BATCH, first, 1, cpus, self._gpus[first], _now()))

    def begin_step(self, number: int, name: str, held: Sequence[HostAllocation]) -> None:
        record = StepRecord(
            step=str(number),
            name=name[:MAX_NAME_LENGTH],
            hosts=compress_hosts(dict.fromkeys(each.host for each in held)),
            tasks=sum(len(each.gpus_of_tasks) for each in held),
            cpus=sum(each.step_cpus for each in held),
            gpus=sum(self._gpus[x.host] if x.step_gpus is None else len(x.step_gpus) for x in held),
            start=_now(),
        )
        self._begin(record)

    def end_step(self, number: int, code: int, use: Use | None, on_first_host: Use) -> None:
        self._under_script += on_first_host
        self._end(str(number), code, use)

    def end_script(self, code: int, use: Use) -> None:
        """The kernel counts the tasks on this host as the script's too, and Slurm does not."""
        user = use.user_seconds - self._under_script.user_seconds
        system = use.system_seconds - self._under_script.system_seconds
        own = replace(use, user_seconds=max(0, user), system_seconds=max(0, system))
        self._end(BATCH, code, Use() + own)

    def _begin(self, record: StepRecord) -> None:
        self._open[record.step] = record
        record.print()

    def _end(self, step: str, code: int, use: Use | None) -> None:
        replace(self._open.pop(step), end=_now(), code=code, use=use).print()


def _now() -> float:
    return round(time.time(), 3)
