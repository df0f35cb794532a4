"""The metrics that divide one GPU time by another. Each is None if its divisor is 0."""

from tenure.projections.accounting.gpu_time import GpuTime
from tenure.schemas.units import HOUR


def availability(healthy: float, owned: float) -> float | None:
    return ratio(healthy, owned)


def occupancy(time: GpuTime, healthy: float) -> float | None:
    return ratio(time.occupied, healthy)


def delivery(time: GpuTime) -> float | None:
    return ratio(time.delivered, time.owed)


def daily_delivery(time: GpuTime) -> float | None:
    return ratio(time.delivered_daily, time.owed)


def unallocated_part(time: GpuTime) -> float | None:
    return ratio(time.unallocated, time.occupied)


def utilization(busy: float, measured: float) -> float | None:
    """Time whose load is unknown counts neither as busy nor as idle."""
    return ratio(busy, measured)


def ratio(part: float, whole: float, digits: int = 4) -> float | None:
    return round(part / whole, digits) if whole else None


def gpu_hours(gpu_millis: float, digits: int = 2) -> float:
    return round(gpu_millis / HOUR, digits)
