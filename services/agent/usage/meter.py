"""Turns GPU readings into samples and judgements. It has no I/O and no clock.

It judges which runs are idle, which have exceeded their part of a GPU's memory, and which GPUs are
busy with a process that belongs to no run.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from tenure.schemas.assignment import AssignedRun
from tenure.schemas.config.health import Usage
from tenure.schemas.units import MIB, WHOLE, Millis
from tenure.schemas.usage import LONGEST_SPAN, RunUsage
from tenure.services.agent.linux.process_stats import ProcessUsage
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.runs.grant import Grant
from tenure.services.agent.usage.probe import GpuReading
from tenure.services.agent.usage.quiet import QuietDetector

# A GPU outside any run is busy from this load or this much memory. A display server is under both.
BUSY_PERCENT = 30
BUSY_BYTES = 2048 * MIB
SAMPLES_TO_CHANGE = 2  # It takes this many in a row to call a GPU busy, or free again.


class IdleDetector:
    """It starts from the scheduler's view, so that a restart of the agent clears no idle flag."""

    def __init__(self, idle: bool = False) -> None:
        self.idle = idle
        self._quiet_since: Millis | None = None

    def observe(self, now: Millis, loads: Sequence[int | None], settings: Usage) -> None:
        if not loads or not all(_is_quiet(load, settings) for load in loads):
            self.idle, self._quiet_since = False, None
        elif self._quiet_since is None:
            self._quiet_since = now
        elif now - self._quiet_since >= settings.idle_after:
            self.idle = True


class RunMeter:
    def __init__(self, run: AssignedRun, now: Millis, is_adopted: bool) -> None:
        self.run = run
        self.idleness = IdleDetector(run.idle)
        self.quietness = QuietDetector(run, now)
        self._sampled_at = now
        # An earlier agent has already counted what an adopted run has used so far.
        self._cpu_time: Millis | None = None if is_adopted else 0

    def sample(
        self, now: Millis, gpus: Sequence[GpuReading], usage: ProcessUsage | None, settings: Usage
    ) -> RunUsage:
        """What the run has used since its last sample. `gpus` are all of the host's."""
        own = [gpus[gpu] if gpu < len(gpus) else GpuReading() for gpu in self.run.gpus]
        if self.run.gpu_part < WHOLE:
            own = [_reading_of_part(reading, self.run) for reading in own]
        loads = tuple(reading.load for reading in own)
        memory = [reading.memory_bytes for reading in own if reading.memory_bytes is not None]
        self.idleness.observe(now, loads, settings)
        unloaded = [
            gpu for gpu, load in zip(self.run.gpus, loads, strict=True) if _is_quiet(load, settings)
        ]
        self.quietness.observe_gpus(now, unloaded, settings.idle_after)
        span, self._sampled_at = min(now - self._sampled_at, LONGEST_SPAN), now
        return RunUsage(
            self.run.job,
            self.run.run,
            span,
            loads,
            idle_gpus=len(unloaded),
            gpu_memory_bytes=max(memory, default=None),
            cpu_time=self._new_cpu_time(usage.cpu_time) if usage else None,
            memory_bytes=usage.memory_bytes if usage else None,
            gpu_part=self.run.gpu_part,
        )

    def _new_cpu_time(self, total: Millis) -> Millis:
        """The total dips if a scan misses a child as it is reaped. That must not count twice."""
        before = total if self._cpu_time is None else self._cpu_time
        self._cpu_time = max(before, total)
        return self._cpu_time - before


def _is_quiet(load: int | None, settings: Usage) -> bool:
    return load is not None and load <= settings.idle_percent


def _reading_of_part(gpu: GpuReading, run: AssignedRun) -> GpuReading:
    """One run's use of a shared GPU. Its load is 100 if it uses all of its own part."""
    load, memory = _own_use(gpu, RunId.of(run))
    if gpu.load == 0:  # Then the run's load is known, even if its processes are not.
        load = 0
    return GpuReading(None if load is None else min(100, load * WHOLE // run.gpu_part), memory)


def find_gpu_memory_excess(gpus: Sequence[GpuReading], run: RunId, grant: Grant) -> str | None:
    """Returns the reason to kill a run that uses more than its part of a shared GPU's memory."""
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
    """The load and memory of the run's processes on a GPU. None means unknown."""
    if gpu.processes is None:
        return None, None
    own = [process for process in gpu.processes if process.run == run]
    if not own and any(process.run is None for process in gpu.processes):
        return None, None  # Those may be the run's, as when NVML gives pids of another namespace.
    return _total([each.load for each in own]), _total([each.memory_bytes for each in own])


def _total(amounts: Sequence[int | None]) -> int | None:
    return None if None in amounts else sum(filter(None, amounts))


class BusyGpuDetector:
    """Finds the GPUs that no run holds, but that something else keeps busy.

    It starts from the scheduler's view, so that a restart of the agent frees no GPU. `detail`
    changes only when `gpus` does, so that a report stays the same while it is being repeated.
    """

    def __init__(self, avoided: Iterable[int] = ()) -> None:
        self.gpus = tuple(avoided)
        self.detail = ""
        self._streaks: Counter[int] = Counter()  # samples in a row that disagree with `gpus`

    def observe(self, readings: Sequence[GpuReading], held: Collection[int]) -> None:
        busy = tuple(
            gpu for gpu, reading in enumerate(readings) if self._is_busy(gpu, reading, gpu in held)
        )
        if busy != self.gpus:
            self.gpus, self.detail = busy, _describe([readings[gpu] for gpu in busy])

    def _is_busy(self, gpu: int, reading: GpuReading, is_held: bool) -> bool:
        was_busy, streak = gpu in self.gpus, self._streaks.pop(gpu, 0) + 1
        if is_held:
            return False
        if reading == GpuReading() or looks_busy(reading) == was_busy:
            return was_busy
        if streak >= SAMPLES_TO_CHANGE:
            return not was_busy
        self._streaks[gpu] = streak
        return was_busy


def looks_busy(reading: GpuReading) -> bool:
    return (reading.load or 0) >= BUSY_PERCENT or (reading.memory_bytes or 0) >= BUSY_BYTES


def _describe(readings: Sequence[GpuReading]) -> str:
    load = max((reading.load or 0 for reading in readings), default=0)
    memory = max((reading.memory_bytes or 0 for reading in readings), default=0) // MIB
    parts = [text for text, size in ((f"{load}% load", load), (f"{memory:,} MiB", memory)) if size]
    return f"{'up to ' if len(readings) > 1 else ''}{' and '.join(parts)}" if parts else ""
