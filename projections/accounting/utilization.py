"""Totals of usage samples. Adding them gives the same result in any order and grouping."""

from tenure.schemas.frozen import Frozen
from tenure.schemas.http.reports import Scope, UsageView
from tenure.schemas.units import WHOLE, Millis, seconds
from tenure.schemas.usage import RunUsage

_LARGEST_SUM = 2**63 - 1  # Sums stop at SQL's limit, so that no sample can fail the processor.


class UsageTotals(Frozen, frozen=True):
    """Of the GPU time `held`, the part `measured` has a known load, and `idle` is part of that."""

    held: Millis = 0
    measured: Millis = 0
    idle: Millis = 0
    load: int = 0  # percent times milliseconds
    cpu_time: Millis = 0
    peak_gpu_memory: int | None = None
    peak_ram: int | None = None

    def __add__(self, other: "UsageTotals") -> "UsageTotals":
        return UsageTotals(
            _sum(self.held, other.held),
            _sum(self.measured, other.measured),
            _sum(self.idle, other.idle),
            _sum(self.load, other.load),
            _sum(self.cpu_time, other.cpu_time),
            _peak(self.peak_gpu_memory, other.peak_gpu_memory),
            _peak(self.peak_ram, other.peak_ram),
        )

    def view(self, scope: Scope, name: str) -> UsageView:
        return UsageView(
            scope=scope,
            name=name,
            gpu_seconds=seconds(self.held),
            measured_gpu_seconds=seconds(self.measured),
            mean_load=self.load / (100 * self.measured) if self.measured else None,
            idle_part=self.idle / self.measured if self.measured else None,
            peak_gpu_memory_bytes=self.peak_gpu_memory,
            cpu_seconds=seconds(self.cpu_time),
            peak_memory_bytes=self.peak_ram,
        )


def totals_of(run: RunUsage) -> UsageTotals:
    known = [load for load in run.loads if load is not None]
    span = (run.span * run.gpu_part + WHOLE // 2) // WHOLE  # scaled to a whole GPU
    return UsageTotals(
        held=len(run.loads) * span,
        measured=len(known) * span,
        idle=run.idle_gpus * span,
        load=sum(known) * span,
        cpu_time=run.cpu_time or 0,
        peak_gpu_memory=run.gpu_memory_bytes,
        peak_ram=run.memory_bytes,
    )


def _sum(one: int, other: int) -> int:
    return min(one + other, _LARGEST_SUM)


def _peak(one: int | None, other: int | None) -> int | None:
    return other if one is None else max(one, other or 0)
