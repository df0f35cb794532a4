"""Samples a host's runs at intervals, and sends the samples to the control plane.

It also reports runs that are idle or quiet, and GPUs that are busy without a run. And it kills a
run that takes more than its part of a shared GPU's memory.
"""

import asyncio
import logging
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from weakref import WeakKeyDictionary

from tenure.schemas.assignment import Assignment, Order
from tenure.schemas.events import AgentReport, GpusBusy, RunIdle, RunQuiet
from tenure.schemas.system.retry import retry
from tenure.schemas.units import SECOND, WHOLE, Millis, seconds
from tenure.schemas.usage import MAX_RUNS_PER_SAMPLE, RunUsage, UsageSampled
from tenure.services.agent.blocking_call import IoThreads, wait_for_event
from tenure.services.agent.discovery.accelerators import AMD
from tenure.services.agent.links.link import ControlLink, Rejected
from tenure.services.agent.linux.process_stats import ProcessUsage
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs.run import AgentContext, LocalRun
from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.hangs.progress import Silence
from tenure.services.agent.supervisor.run_folder import TAG_VARIABLE, RunRecord
from tenure.services.agent.usage.meter import BusyGpuDetector, RunMeter, find_gpu_memory_excess
from tenure.services.agent.usage.probe import AmdProbe, GpuReading, NvmlProbe, Probe, ProbeReader

GPU_MEMORY_POLL_SECONDS = 2.0
GANG_POLL_SECONDS = 1.0
SAMPLES_KEPT = 240  # At the default interval, that covers an outage of an hour.

logger = logging.getLogger(__name__)


def probe_for(context: AgentContext) -> Probe | None:
    if not context.is_real:
        return None
    return AmdProbe() if context.machine.accelerators.vendor == AMD else NvmlProbe()


class Sampler:
    _assignment: Assignment  # It is set together with `_cluster`.

    def __init__(
        self,
        host: str,
        runs: Mapping[RunId, LocalRun],
        context: AgentContext,
        on_change: Callable[[], None],
    ) -> None:
        self._host = host
        self._runs = runs
        self._context = context
        self._on_change = on_change
        self._probe = ProbeReader(probe) if (probe := probe_for(context)) else None
        self._owners = ProcessOwners(runs, context.io)
        self._sender = SampleSender(host, context.link)
        self._cluster: str | None = None
        self._meters: dict[RunId, RunMeter] = {}
        self._final_samples: list[RunUsage] = []  # of the runs that ended since the last sample
        self._held: set[int] = set()  # GPUs that any run has held since the last sample
        self._busy = BusyGpuDetector()
        self._assigned = asyncio.Event()
        self._has_shared_gpus = asyncio.Event()
        self._has_gangs = asyncio.Event()

    def pending_reports(self, assignment: Assignment) -> list[AgentReport]:
        """Matches the meters to the assignment, and returns what is yet to be reported."""
        is_first = assignment.cluster != self._cluster
        if is_first:  # Anything measured so far is about another cluster's job ids.
            self._cluster, self._meters, self._final_samples = assignment.cluster, {}, []
            self._busy = BusyGpuDetector(assignment.care.avoided if self._probe else ())
            self._sender.clear()
        self._assignment = assignment
        self._update_meters(adopting=is_first)
        self._assigned.set()
        if any(run.gpu_part < WHOLE for run in assignment.runs):
            self._has_shared_gpus.set()
        else:
            self._has_shared_gpus.clear()
        if any(len(run.hosts) > 1 for run in assignment.runs):
            self._has_gangs.set()
        else:
            self._has_gangs.clear()
        return list(self._unreported())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._sender.run())
            tasks.create_task(self._watch_gangs())
            if self._probe:
                tasks.create_task(self._enforce_gpu_memory())
            while True:
                await self._wait_for_work()
                await self._wait_for_interval()
                await self._sample()
                await self._read_silences(of_gangs=False)

    def _update_meters(self, adopting: bool) -> None:
        """A run has a meter from when it is assigned until its last process is gone."""
        assigned = {RunId.of(run): run for run in self._assignment.runs}
        ended = {id for id, run in self._runs.items() if not run.is_alive}
        for id in [id for id in self._meters if id in ended or id not in assigned]:
            final = self._meters.pop(id).sample(_now(), (), None, self._assignment.usage)
            self._final_samples.append(final)
        for id in assigned.keys() - ended - self._meters.keys():
            self._meters[id] = RunMeter(assigned[id], _now(), adopting and id in self._runs)
        self._note_held_gpus()

    def _note_held_gpus(self) -> None:
        self._held.update(gpu for meter in self._meters.values() for gpu in meter.run.gpus)
        self._held.update(gpu for r in self._runs.values() if r.is_alive for gpu in r.grant.gpus)

    def _unreported(self) -> Iterator[AgentReport]:
        for run in self._assignment.runs:
            meter = self._meters.get(RunId.of(run))
            # The scheduler ignores these reports for a run that it has ordered to stop.
            if meter and run.order is Order.RUN:
                if meter.idleness.idle != run.idle:
                    yield RunIdle(run.job, run.run, self._host, meter.idleness.idle)
                if meter.quietness.quiet != run.quiet:
                    yield RunQuiet(run.job, run.run, self._host, meter.quietness.quiet)
        if self._busy.gpus != self._assignment.care.avoided:
            yield GpusBusy(self._host, self._busy.gpus, self._busy.detail)

    def _gpus_to_read(self) -> int:
        """It is 0 during a repair, which may need to reset them."""
        joined, care = self._assignment.joined, self._assignment.care
        return joined.gpus if self._probe and joined and care.repairing is None else 0

    async def _wait_for_work(self) -> None:
        while self._cluster is None or not (
            self._meters or self._final_samples or self._gpus_to_read()
        ):
            self._assigned.clear()
            await self._assigned.wait()

    async def _wait_for_interval(self) -> None:
        """Waits for a multiple of the interval, so that a process's hosts share a scan of /proc."""
        began = _now()
        while True:
            interval = self._assignment.usage.interval  # A new assignment may change it.
            if (left := (began // interval + 1) * interval - _now()) <= 0:
                return
            self._assigned.clear()
            await wait_for_event(self._assigned, seconds(left))

    async def _sample(self) -> None:
        usage = await self._read_processes()
        gpus = await self._read_gpus()
        before, now, settings = list(self._unreported()), _now(), self._assignment.usage
        samples = {
            id: meter.sample(now, gpus, usage.get(id), settings)
            for id, meter in self._meters.items()
        }
        # A lost host gets no call of `pending_reports`, so meters may outlive their killed runs.
        live = (sample for id, sample in samples.items() if id in self._runs)
        self._sender.add([*self._final_samples, *live])
        if gpus and not self._assignment.care.checking:  # An idle check may load every GPU.
            self._busy.observe(gpus, self._held)
        self._final_samples, self._held = [], set()
        self._note_held_gpus()
        if list(self._unreported()) != before:
            self._on_change()

    async def _watch_gangs(self) -> None:
        """A gang's --stall-timeout waits for its hosts' reports, so those cannot wait long."""
        while await self._has_gangs.wait():
            await asyncio.sleep(GANG_POLL_SECONDS)
            await self._read_silences(of_gangs=True)

    async def _read_silences(self, of_gangs: bool) -> None:
        runs = {
            id: run
            for run in self._assignment.runs
            if (id := RunId.of(run)) in self._runs and (len(run.hosts) > 1) == of_gangs
        }
        if not runs:
            return
        paths = [self._runs[id].supervisor.folder.silence for id in runs]
        try:
            silences = await self._context.io.run(lambda: list(map(Silence.load, paths)))
        except OSError:  # The agent may be out of file descriptors.
            silences = [Silence()] * len(paths)
        before = list(self._unreported())
        for (id, run), silence in zip(runs.items(), silences, strict=True):
            if meter := self._meters.get(id):
                meter.quietness.observe_progress(_now(), run, silence)
        if list(self._unreported()) != before:
            self._on_change()

    async def _enforce_gpu_memory(self) -> None:
        while await self._has_shared_gpus.wait():
            await asyncio.sleep(GPU_MEMORY_POLL_SECONDS)
            gpus = await self._read_gpus()
            for id, run in self._runs.items():
                if reason := find_gpu_memory_excess(gpus, id, run.grant):
                    run.supervisor.kill_over_limit(reason)

    async def _read_gpus(self) -> list[GpuReading]:
        if not self._probe or not (gpus := self._gpus_to_read()):
            return []
        runs = (meter.run for meter in self._meters.values())
        shared = {gpu for run in runs if run.gpu_part < WHOLE for gpu in run.gpus}
        return await self._owners.label(await self._probe.read(gpus, shared))

    async def _read_processes(self) -> dict[RunId, ProcessUsage | None]:
        if not any(run.supervisor.is_connected for run in self._runs.values()):
            return {}
        try:
            table = await self._context.process_scanner.scan(self._context.io)
            records = await self._owners.records()
        except OSError:  # The agent may be out of file descriptors.
            return {}
        return {id: table.usage_under(r.supervisor, r.earlier_cpu_ms) for id, r in records.items()}


def _now() -> Millis:
    return int(asyncio.get_running_loop().time() * SECOND)


class ProcessOwners:
    """Finds which run a process belongs to."""

    def __init__(self, runs: Mapping[RunId, LocalRun], io: IoThreads) -> None:
        self._runs = runs
        self._io = io
        self._records: WeakKeyDictionary[LocalRun, RunRecord] = WeakKeyDictionary()

    async def records(self) -> dict[RunId, RunRecord]:
        """The records of the runs that have a supervisor now. Each holds its supervisor's pid."""
        supervised = {id: run for id, run in self._runs.items() if run.supervisor.is_connected}
        for run in [run for run in supervised.values() if run not in self._records]:
            if (record := await self._io.run(run.supervisor.folder.read)).supervisor:
                self._records[run] = record
        return {id: self._records[run] for id, run in supervised.items() if run in self._records}

    async def label(self, gpus: list[GpuReading]) -> list[GpuReading]:
        """Fills in the run of each process in these readings."""
        owners: dict[int, RunId | None] = {}
        if pids := {process.pid for gpu in gpus for process in gpu.processes or ()}:
            with suppress(OSError):  # The agent may be out of file descriptors.
                owners = await self._io.run(_owners_of, pids, await self.records())
        return [
            gpu._replace(processes=tuple(p._replace(run=owners.get(p.pid)) for p in gpu.processes))
            if gpu.processes
            else gpu
            for gpu in gpus
        ]


def _owners_of(pids: set[int], records: Mapping[RunId, RunRecord]) -> dict[int, RunId | None]:
    """Goes by ancestry, and then by the run's tag, for processes that a container daemon starts."""
    by_supervisor = {record.supervisor: id for id, record in records.items()}
    by_tag = {f"{TAG_VARIABLE}={record.tag}".encode(): id for id, record in records.items()}

    def candidates(pid: int) -> Iterator[RunId | None]:
        ancestor = pid
        while process := process_tree.inspect(ancestor):
            yield by_supervisor.get(ancestor := process.parent)
        yield from map(by_tag.get, process_tree.read_proc(pid, "environ").split(b"\0"))

    return {pid: next(filter(None, candidates(pid)), None) for pid in pids}


class SampleSender:
    """Sends a host's samples in order. They are numbered, so one that is repeated counts once."""

    def __init__(self, host: str, link: ControlLink) -> None:
        self._host = host
        self._link = link
        self._series = uuid.uuid4().hex
        self._numbers = count(1)
        self._queue: deque[UsageSampled] = deque(maxlen=SAMPLES_KEPT)
        self._added = asyncio.Event()

    def add(self, runs: Sequence[RunUsage]) -> None:
        for start in range(0, len(runs), MAX_RUNS_PER_SAMPLE):
            batch = tuple(runs[start : start + MAX_RUNS_PER_SAMPLE])
            self._queue.append(UsageSampled(self._host, self._series, next(self._numbers), batch))
            self._added.set()

    def clear(self) -> None:
        self._queue.clear()

    async def run(self) -> None:
        logged = ""
        while await self._added.wait():
            self._added.clear()
            while self._queue:
                try:
                    await retry(partial(self._link.sample, self._queue.popleft()))
                except Rejected as error:
                    if str(error) != logged:
                        logger.warning("a sample of usage is dropped: %s", logged := str(error))
