"""Samples a host's runs, and notices those that are idle and GPUs that are busy without one.

It also ends a run that has taken more than its share of a GPU's memory.
"""

import asyncio
import logging
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from weakref import WeakKeyDictionary

from tenure.schemas.assignment import Assignment, Order
from tenure.schemas.events import AgentReport, GpusBusy, RunIdle
from tenure.schemas.units import SECOND, WHOLE, Millis, seconds
from tenure.schemas.usage import MAX_RUNS_PER_SAMPLE, RunUsage, UsageSampled
from tenure.services.agent.blocking_call import IoThreads, wait_for_event
from tenure.services.agent.discovery.accelerators import AMD
from tenure.services.agent.links.link import ControlLink, Rejected
from tenure.services.agent.linux.process_stats import ProcessUsage
from tenure.services.agent.patience import patiently
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs.run import AgentContext, LocalRun
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunRecord
from tenure.services.agent.usage.meter import BusyGpuDetector, RunMeter, find_excess
from tenure.services.agent.usage.probe import AmdProbe, GpuReading, NvmlProbe, Probe, ProbeReader

SHARES_EVERY_SECONDS = 2.0


def probe_for(means: AgentContext) -> Probe | None:
    if not means.is_real:
        return None
    return AmdProbe() if means.machine.accelerators.vendor == AMD else NvmlProbe()


class Sampler:
    _assignment: Assignment
    """There once `_cluster` is."""

    def __init__(
        self,
        host: str,
        runs: Mapping[RunId, LocalRun],
        means: AgentContext,
        changed: Callable[[], None],
    ) -> None:
        self._host = host
        self._runs = runs
        self._means = means
        self._changed = changed
        self._gauge = ProbeReader(probe) if (probe := probe_for(means)) else None
        self._owners = ProcessOwners(runs, means.disk)
        self._sender = SampleSender(host, means.link)
        self._cluster: str | None = None
        self._meters: dict[RunId, RunMeter] = {}
        self._ended: list[RunUsage] = []  # the time that runs held after their last sample
        self._held: set[int] = set()  # by any run since the last sample
        self._outsiders = BusyGpuDetector()
        self._news = asyncio.Event()
        self._has_shares = asyncio.Event()

    def reports(self, assignment: Assignment) -> list[AgentReport]:
        """Take in an assignment, and give what it does not reflect yet."""
        is_first = assignment.cluster != self._cluster
        if is_first:
            self._enter(assignment)
        self._assignment = assignment
        self._track(adopting=is_first)
        self._news.set()
        if any(run.gpu_part < WHOLE for run in assignment.runs):
            self._has_shares.set()
        else:
            self._has_shares.clear()
        return list(self._unreflected())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sender.run())
            if self._gauge:
                tasks.create_task(self._guard_shares())
            while True:
                await self._wait_for_work()
                await self._wait_for_turn()
                await self._sample()

    def _enter(self, assignment: Assignment) -> None:
        """Another cluster's job ids mean something else."""
        self._cluster, self._meters, self._ended = assignment.cluster, {}, []
        self._outsiders = BusyGpuDetector(assignment.care.avoided if self._gauge else ())
        self._sender.clear()

    def _track(self, adopting: bool = False) -> None:
        """Keep a meter for each run, from its assignment until nothing of it is left."""
        assigned = {RunId(run.job, run.run): run for run in self._assignment.runs}
        over = {id for id, run in self._runs.items() if not run.local.alive}
        for id in [id for id in self._meters if id in over or id not in assigned]:
            self._ended.append(
                self._meters.pop(id).sample(_now(), (), None, self._assignment.usage)
            )
        for id in assigned.keys() - over - self._meters.keys():
            self._meters[id] = RunMeter(assigned[id], _now(), adopting and id in self._runs)
        self._note_held()

    def _note_held(self) -> None:
        self._held.update(gpu for meter in self._meters.values() for gpu in meter.run.gpus)
        alive = (run.grant for run in self._runs.values() if run.local.alive)
        self._held.update(gpu for grant in alive for gpu in grant.gpus)

    def _unreflected(self) -> Iterator[AgentReport]:
        for run in self._assignment.runs:
            meter = self._meters.get(RunId(run.job, run.run))
            # The scheduler takes no word of a run that it has told to leave.
            if meter and run.order is Order.RUN and meter.idleness.idle != run.idle:
                yield RunIdle(run.job, run.run, self._host, meter.idleness.idle)
        if self._outsiders.gpus != self._assignment.care.avoided:
            yield GpusBusy(self._host, self._outsiders.gpus, self._outsiders.detail)

    def _gpus_to_read(self) -> int:
        """None during a repair, which may have to reset them."""
        joined, care = self._assignment.joined, self._assignment.care
        return joined.gpus if self._gauge and joined and care.repairing is None else 0

    async def _wait_for_work(self) -> None:
        while self._cluster is None or not (self._meters or self._ended or self._gpus_to_read()):
            self._news.clear()
            await self._news.wait()

    async def _wait_for_turn(self) -> None:
        """All hosts of a process sample at the same moments, and so share one census."""
        began = _now()
        while True:
            interval = self._assignment.usage.interval  # It may change meanwhile.
            if (left := (began // interval + 1) * interval - _now()) <= 0:
                return
            self._news.clear()
            await wait_for_event(self._news, seconds(left))

    async def _sample(self) -> None:
        footprints = await self._footprints()
        gpus = await self._read_gpus()
        before, now, settings = list(self._unreflected()), _now(), self._assignment.usage
        samples = {
            id: meter.sample(now, gpus, footprints.get(id), settings)
            for id, meter in self._meters.items()
        }
        # While a host is lost its runs are killed, and `reports` is not called to say so.
        self._sender.add([*self._ended, *(samples[id] for id in samples if id in self._runs)])
        if gpus:
            self._outsiders.observe(gpus, self._held)
        self._ended, self._held = [], set()
        self._note_held()
        if list(self._unreflected()) != before:
            self._changed()

    async def _guard_shares(self) -> None:
        while await self._has_shares.wait():
            await asyncio.sleep(SHARES_EVERY_SECONDS)
            gpus = await self._read_gpus()
            for id, run in self._runs.items():
                if reason := find_excess(gpus, id, run.grant):
                    run.process.kill_for(reason)

    async def _read_gpus(self) -> list[GpuReading]:
        if not self._gauge or not (gpus := self._gpus_to_read()):
            return []
        shared = {
            gpu for m in self._meters.values() if m.run.gpu_part < WHOLE for gpu in m.run.gpus
        }
        return await self._owners.named_in(await self._gauge.read(gpus, shared))

    async def _footprints(self) -> dict[RunId, ProcessUsage | None]:
        if not any(run.process.is_supervised for run in self._runs.values()):
            return {}
        try:
            processes = await self._means.census.take(self._means.disk)
            records = await self._owners.records()
        except OSError:  # The agent may be out of open files.
            return {}
        return {id: processes.below(r.supervisor, r.earlier_cpu_ms) for id, r in records.items()}


def _now() -> Millis:
    return int(asyncio.get_running_loop().time() * SECOND)


# MERGED: Finds which run each process on a GPU belongs to.


class ProcessOwners:
    def __init__(self, runs: Mapping[RunId, LocalRun], disk: IoThreads) -> None:
        self._runs = runs
        self._disk = disk
        self._started: WeakKeyDictionary[LocalRun, RunRecord] = WeakKeyDictionary()

    async def records(self) -> dict[RunId, RunRecord]:
        """Of the runs that have a supervisor now."""
        supervised = {id: run for id, run in self._runs.items() if run.process.is_supervised}
        for run in [run for run in supervised.values() if run not in self._started]:
            if (record := await self._disk.do(run.process.folder.read)).supervisor:
                self._started[run] = record
        return {id: self._started[run] for id, run in supervised.items() if run in self._started}

    async def named_in(self, gpus: list[GpuReading]) -> list[GpuReading]:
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


def _owners_of(
    pids: Collection[int], records: Mapping[RunId, RunRecord]
) -> dict[int, RunId | None]:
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


# MERGED: Sends a host's samples in order. Each keeps its number, so one that is repeated counts once.

SAMPLES_KEPT = 240  # through an outage: an hour's, at the default interval

logger = logging.getLogger(__name__)


class SampleSender:
    def __init__(self, host: str, link: ControlLink) -> None:
        self._host = host
        self._link = link
        self._series = uuid.uuid4().hex
        self._numbers = count(1)
        self._waiting: deque[UsageSampled] = deque(maxlen=SAMPLES_KEPT)
        self._news = asyncio.Event()

    def add(self, runs: Sequence[RunUsage]) -> None:
        for at in range(0, len(runs), MAX_RUNS_PER_SAMPLE):
            some = tuple(runs[at : at + MAX_RUNS_PER_SAMPLE])
            self._waiting.append(UsageSampled(self._host, self._series, next(self._numbers), some))
            self._news.set()

    def clear(self) -> None:
        self._waiting.clear()

    async def run(self) -> None:
        logged = ""
        while await self._news.wait():
            self._news.clear()
            while self._waiting:
                try:
                    await patiently(partial(self._link.sample, self._waiting.popleft()))
                except Rejected as fault:
                    if str(fault) != logged:
                        logger.warning("a sample of usage is dropped: %s", logged := str(fault))
