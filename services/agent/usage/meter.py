"""Turns the readings of one run into its samples. It has no I/O and no clock."""

from collections.abc import Sequence

from tenure.schemas.health import Usage
from tenure.schemas.hosts import AssignedRun
from tenure.schemas.units import WHOLE, Millis
from tenure.schemas.usage import LONGEST_SPAN, RunUsage
from tenure.services.agent.census import Footprint
from tenure.services.agent.reconciler import RunId
from tenure.services.agent.usage.idleness import Idleness, is_quiet
from tenure.services.agent.usage.probe import Reading
from tenure.services.agent.usage.shares import share_of


class Meter:
    def __init__(self, run: AssignedRun, now: Millis, is_adopted: bool) -> None:
        self.run = run
        self.idleness = Idleness(run.idle)
        self._counted_to = now
        # An earlier agent has counted what an adopted run used so far.
        self._cpu_time: Millis | None = None if is_adopted else 0

    def sample(
        self, now: Millis, gpus: Sequence[Reading], footprint: Footprint | None, settings: Usage
    ) -> RunUsage:
        """`gpus` are all of the host's."""
        own = [gpus[gpu] if gpu < len(gpus) else Reading() for gpu in self.run.gpus]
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
