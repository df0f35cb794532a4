"""Judges which GPUs are busy outside any run. It has no I/O and no clock."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from tenure.schemas.units import MIB
from tenure.services.agent.usage.probe import Reading

# A display server stays under both.
BUSY_PERCENT = 30
BUSY_BYTES = 2048 * MIB
SAMPLES_TO_CHANGE = 2  # in a row


class Outsiders:
    """It starts from what the scheduler believes, so an agent's restart frees no GPU.

    `detail` changes only with `gpus`, so that a report stays the same while it is repeated.
    """

    def __init__(self, avoided: Iterable[int] = ()) -> None:
        self.gpus = tuple(avoided)
        self.detail = ""
        self._contrary: Counter[int] = Counter()

    def observe(self, readings: Sequence[Reading], held: Collection[int]) -> None:
        busy = tuple(
            gpu for gpu, reading in enumerate(readings) if self._judge(gpu, reading, gpu in held)
        )
        if busy != self.gpus:
            self.gpus, self.detail = busy, _describe([readings[gpu] for gpu in busy])

    def _judge(self, gpu: int, reading: Reading, is_held: bool) -> bool:
        was_busy, count = gpu in self.gpus, self._contrary.pop(gpu, 0) + 1
        if is_held:
            return False
        if reading == Reading() or _looks_busy(reading) == was_busy:
            return was_busy
        if count >= SAMPLES_TO_CHANGE:
            return not was_busy
        self._contrary[gpu] = count
        return was_busy


def _looks_busy(reading: Reading) -> bool:
    return (reading.load or 0) >= BUSY_PERCENT or (reading.memory_bytes or 0) >= BUSY_BYTES


def _describe(readings: Sequence[Reading]) -> str:
    load = max((reading.load or 0 for reading in readings), default=0)
    memory = max((reading.memory_bytes or 0 for reading in readings), default=0) // MIB
    parts = [text for text, size in ((f"{load}% load", load), (f"{memory:,} MiB", memory)) if size]
    return f"{'up to ' if len(readings) > 1 else ''}{' and '.join(parts)}" if parts else ""
