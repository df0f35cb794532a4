"""What runs really use: as an agent samples it, and as the API sums it up."""

from collections.abc import Iterator

from tenure.schemas.frozen import Frozen, Tagged
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_GPUS_PER_HOST, MAX_TEXT_LENGTH
from tenure.schemas.units import DAY, WHOLE, Millis, Parts

MAX_RUNS_PER_SAMPLE = 500
LONGEST_SPAN: Millis = 7 * DAY
DEFAULT_USAGE_DAYS = 7
USAGE_DAYS_KEPT = 90

_LARGEST = 2**53  # Any reader of JSON can hold it.


class RunUsage(Frozen, frozen=True):
    """One host's part of a run, over the `span` since its last sample. Null is unknown.

    `loads` is in percent of its `gpu_part`, for each GPU that it holds. `gpu_memory_bytes` is
    of the fullest.
    """

    job: int
    run: int
    span: Millis
    loads: tuple[int | None, ...] = ()
    idle_gpus: int = 0
    gpu_memory_bytes: int | None = None
    cpu_time: Millis | None = None
    memory_bytes: int | None = None
    gpu_part: Parts = WHOLE


class UsageSampled(Tagged, frozen=True):
    """What a host's runs use. This is not history, and never enters the journal.

    An agent starts a new `series` each time it starts. Within one, `number` rises from 1.
    """

    host: str
    series: str
    number: int
    runs: tuple[RunUsage, ...]


def find_sample_fault(sample: UsageSampled) -> str | None:
    for field, value, least, most in _ranges(sample):
        if value is not None and not least <= value <= most:
            return f"{field} is out of range. Use {least:,} to {most:,}."
    if not sample.series.isprintable():
        return "`series` holds a control character. Remove it."
    return None


def _ranges(sample: UsageSampled) -> Iterator[tuple[str, int | None, int, int]]:
    yield "the length of `series`", len(sample.series), 1, MAX_TEXT_LENGTH
    yield "`number`", sample.number, 1, _LARGEST
    yield "the length of `runs`", len(sample.runs), 0, MAX_RUNS_PER_SAMPLE
    for run in sample.runs:
        yield "`job`", run.job, 1, _LARGEST
        yield "`run`", run.run, 1, _LARGEST
        yield "`span`", run.span, 0, LONGEST_SPAN
        yield "the length of `loads`", len(run.loads), 0, MAX_GPUS_PER_HOST
        yield from (("a load", load, 0, 100) for load in run.loads)
        yield "`idle_gpus`", run.idle_gpus, 0, sum(load is not None for load in run.loads)
        yield "`gpu_memory_bytes`", run.gpu_memory_bytes, 0, _LARGEST
        yield "`gpu_part`", run.gpu_part, 1, WHOLE
        yield "`cpu_time`", run.cpu_time, 0, LONGEST_SPAN * MAX_CPUS_PER_HOST
        yield "`memory_bytes`", run.memory_bytes, 0, _LARGEST


class PastUse(Frozen, frozen=True):
    """A user's GPU-seconds in a budget, hour by hour, from the last hour backwards."""

    budget: str
    user: str
    gpu_seconds: tuple[int, ...]
