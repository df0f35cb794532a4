"""Measurements: agents' samples of what runs use, the leader's heartbeat, and use in the past.

Samples and heartbeats travel on the topic `tenure.usage`, and never enter the journal.
"""

from collections.abc import Iterator

from tenure.schemas.frozen import Frozen, Tagged
from tenure.schemas.limits import MAX_CPUS_PER_HOST, MAX_GPUS_PER_HOST, MAX_TEXT_LENGTH
from tenure.schemas.units import DAY, WHOLE, Millis, Parts

MAX_RUNS_PER_SAMPLE = 500
LONGEST_SPAN: Millis = 7 * DAY
DEFAULT_USAGE_DAYS = 7
USAGE_DAYS_KEPT = 90

LEADER_HEARTBEAT_SECONDS = 3.0
STEP_BOUNDS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)

_LARGEST = 2**53  # the largest integer that every JSON reader holds exactly


class RunUsage(Frozen, frozen=True):
    """What one host's part of a run used in the `span` since its last sample. Null is unknown.

    `loads` has an entry for each GPU that it holds, in percent of its `gpu_part`.
    `gpu_memory_bytes` is that of its fullest GPU.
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
    """One sample of all the runs on a host. It never enters the journal.

    An agent starts a new `series` each time it starts. Within a series, `number` rises from 1.
    """

    host: str
    series: str
    number: int
    runs: tuple[RunUsage, ...]


class Pulse(Tagged, frozen=True):
    """The leader's heartbeat, on `tenure.usage`. Its name is stored in Avro, so it cannot change.

    `waited` is how long its oldest unhandled event has waited. `steps` is a histogram of the time
    that its steps took: a count for each of `STEP_BOUNDS_SECONDS`, and one for longer steps.
    """

    step: int
    waited: Millis
    steps: tuple[int, ...]
    step_seconds: float
    version: str


class PastUse(Frozen, frozen=True):
    """A user's GPU-seconds in a budget, hour by hour, from the last hour backwards."""

    budget: str
    user: str
    gpu_seconds: tuple[int, ...]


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
