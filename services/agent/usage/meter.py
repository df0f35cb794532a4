"""Turns the readings of one run into its samples. It has no I/O and no clock."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.config.health import Usage
from tenure.schemas.units import MIB, WHOLE, Millis, Parts
from tenure.schemas.usage import LONGEST_SPAN, RunUsage
from tenure.services.agent.linux.process_stats import ProcessUsage
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs.grant import Grant
from tenure.services.agent.usage.probe import GpuReading


class RunMeter:
    def __init__(self, run: AssignedRun, now: Millis, is_adopted: bool) -> None:
        self.run = run
        self.idleness = IdleDetector(run.idle)
        self._counted_to = now
        # An earlier agent has counted what an adopted run used so far.
        self._cpu_time: Millis | None = None if is_adopted else 0

    def sample(
        self,
        now: Millis,
        gpus: Sequence[GpuReading],
        footprint: ProcessUsage | None,
        settings: Usage,
    ) -> RunUsage:
        """`gpus` are all of the host's."""
        own = [gpus[gpu] if gpu < len(gpus) else GpuReading() for gpu in self.run.gpus]
        if self.run.gpu_part < WHOLE:
            id = RunId(self.run.job, self.run.run)
            own = [share_of(reading, id, self.run.gpu_part) for reading in own]
        loads = tuple(reading.load for reading in own)
        memory = [reading.memory_bytes for reading in own if reading.memory_bytes is not None]
        self.idleness.observe(now, loads, settings)
        span, self._counted_to = min(now - self._counted_to, LONGEST_SPAN), now
        return RunUsage(
            self.run.job,
            self.run.run,
            span,
            loads,
            idle_gpus=sum(is_quiet(load, settings) for load in loads),
            gpu_memory_bytes=max(memory, default=None),
            cpu_time=self._new_cpu_time(footprint.cpu_time) if footprint else None,
            memory_bytes=footprint.memory_bytes if footprint else None,
            gpu_part=self.run.gpu_part,
        )

    def _new_cpu_time(self, total: Millis) -> Millis:
        """A pass may miss a child just as it is reaped. The next must not count it again."""
        before = total if self._cpu_time is None else self._cpu_time
        self._cpu_time = max(before, total)
        return self._cpu_time - before


# MERGED: Tells a run's use of a shared GPU from its neighbours'. It has no I/O and no clock.


def share_of(gpu: GpuReading, run: RunId, part: Parts) -> GpuReading:
    """The load is in percent of the run's part, so one that uses all of that has 100."""
    load, memory = _own_use(gpu, run)
    if gpu.load == 0:  # Then nobody worked, whoever they are.
        load = 0
    return GpuReading(None if load is None else min(100, load * WHOLE // part), memory)


def find_excess(gpus: Sequence[GpuReading], run: RunId, grant: Grant) -> str | None:
    if not grant.shares_gpus or not grant.gpu_memory_mib:
        return None
    for index, gpu in enumerate(gpus):
        used = (_own_use(gpu, run)[1] or 0) // MIB
        if index in grant.gpus and used > grant.gpu_memory_mib:
            return (
                f"it used {used:,} MiB of GPU {index}'s memory, over its "
                f"{grant.gpu_memory_mib:,} MiB; ask for more with --gpu-memory"
            )
    return None


def _own_use(gpu: GpuReading, run: RunId) -> tuple[int | None, int | None]:
    if gpu.tenants is None:
        return None, None
    own = [tenant for tenant in gpu.tenants if tenant.run == run]
    if not own and any(tenant.run is None for tenant in gpu.tenants):
        return None, None  # It may be among those, as when the agent sees other pids than NVML.
    return _total([each.load for each in own]), _total([each.memory_bytes for each in own])


def _total(amounts: Sequence[int | None]) -> int | None:
    return None if None in amounts else sum(filter(None, amounts))


# MERGED: Judges whether a run leaves its GPUs on one host idle. It has no I/O and no clock.


def is_quiet(load: int | None, settings: Usage) -> bool:
    return load is not None and load <= settings.idle_percent


class IdleDetector:
    """It starts from what the scheduler believes, so an agent's restart lifts no flag."""

    def __init__(self, idle: bool = False) -> None:
        self.idle = idle
        self._quiet_since: Millis | None = None

    def observe(self, now: Millis, loads: Sequence[int | None], settings: Usage) -> None:
        if not loads or not all(is_quiet(load, settings) for load in loads):
            self.idle, self._quiet_since = False, None
        elif self._quiet_since is None:
            self._quiet_since = now
        elif now - self._quiet_since >= settings.idle_after:
            self.idle = True


# MERGED: Judges which GPUs are busy outside any run. It has no I/O and no clock.

# A display server stays under both.
BUSY_PERCENT = 30
BUSY_BYTES = 2048 * MIB
SAMPLES_TO_CHANGE = 2  # in a row


class BusyGpuDetector:
    """It starts from what the scheduler believes, so an agent's restart frees no GPU.

    `detail` changes only with `gpus`, so that a report stays the same while it is repeated.
    """

    def __init__(self, avoided: Iterable[int] = ()) -> None:
        self.gpus = tuple(avoided)
        self.detail = ""
        self._contrary: Counter[int] = Counter()

    def observe(self, readings: Sequence[GpuReading], held: Collection[int]) -> None:
        busy = tuple(
            gpu for gpu, reading in enumerate(readings) if self._judge(gpu, reading, gpu in held)
        )
        if busy != self.gpus:
            self.gpus, self.detail = busy, _describe([readings[gpu] for gpu in busy])

    def _judge(self, gpu: int, reading: GpuReading, is_held: bool) -> bool:
        was_busy, count = gpu in self.gpus, self._contrary.pop(gpu, 0) + 1
        if is_held:
            return False
        if reading == GpuReading() or _looks_busy(reading) == was_busy:
            return was_busy
        if count >= SAMPLES_TO_CHANGE:
            return not was_busy
        self._contrary[gpu] = count
        return was_busy


def _looks_busy(reading: GpuReading) -> bool:
    return (reading.load or 0) >= BUSY_PERCENT or (reading.memory_bytes or 0) >= BUSY_BYTES


def _describe(readings: Sequence[GpuReading]) -> str:
    load = max((reading.load or 0 for reading in readings), default=0)
    memory = max((reading.memory_bytes or 0 for reading in readings), default=0) // MIB
    parts = [text for text, size in ((f"{load}% load", load), (f"{memory:,} MiB", memory)) if size]
    return f"{'up to ' if len(readings) > 1 else ''}{' and '.join(parts)}" if parts else ""
