"""Gathers the evidence of whether a run saves its work: a `CheckpointTimer`, and what it wrote.

The kernel counts what each process writes, and adds a child's count to that of whoever reaps it.
A run *wrote nothing* if those counts hold no more than its output, and it had no socket open when
it was stopped. Any doubt counts as a write, since a job may be held on this evidence.

The kernel does not count `send`. So it misses a program that saves only over plain connections
that it closes between saves, and writes no file.
"""

from collections.abc import Callable
from pathlib import Path

from tenure.schemas.system import timer_mark
from tenure.services.agent.supervisor.process_tree import read_proc

START_UP_BYTES = 64  # A rank writes a few bytes to join its cgroup.
_UNKNOWN = 1 << 62  # This stands for a count that cannot be read, and is more than any output.


class SavingEvidence:
    def __init__(self, processes: Callable[[], list[int]]) -> None:
        self.used_timer = False  # as of the last look
        self._processes = processes
        self._reaped_before = 0
        self._written_by_reaped = 0
        self._written_at_stop = _UNKNOWN

    def timer_called_at(self) -> float | None:
        """When a live process last made a timer or called it, by the wall clock. It scans /proc."""
        called_at = timer_mark.last_touched(self._processes())
        self.used_timer |= called_at is not None
        return called_at

    def start_counting(self) -> None:
        """Call it before a rank is reaped. Earlier runs and the site's scripts do not count."""
        self._reaped_before = _written_by_children()

    def count_reaped(self, is_of_run: bool) -> None:
        """Call it right after each child is reaped."""
        before, self._reaped_before = self._reaped_before, _written_by_children()
        if is_of_run:
            self._written_by_reaped += self._reaped_before - before

    def look_before_stop(self) -> None:
        """A process that dies with its PID namespace is never reaped, so live ones count too."""
        pids = self._processes()
        self.used_timer |= timer_mark.last_touched(pids) is not None
        if not any(target.startswith("socket:") for _, target in timer_mark.open_files(pids)):
            live = sum(_written(read_proc(pid, "io")) for pid in pids)
            self._written_at_stop = self._written_by_reaped + live

    def wrote_only(self, output_bytes: int) -> bool:
        """Call it once no process of the run is left."""
        written = max(self._written_at_stop, self._written_by_reaped)
        return written <= output_bytes + START_UP_BYTES


def _written_by_children() -> int:
    """This process's count less this thread's. Its other threads write nothing."""
    try:
        whole, own = (Path(f"/proc/{each}/io").read_bytes() for each in ("self", "thread-self"))
    except OSError:
        return 0  # Such a kernel has no count for a live process either.
    return _written(whole) - _written(own)


def _written(io_file: bytes) -> int:
    """`wchar` counts calls of `write`, to anything. `write_bytes` also sees a mapped file."""
    counts = dict(line.split(b": ") for line in io_file.splitlines())
    return int(counts[b"wchar"]) + int(counts[b"write_bytes"]) if counts else _UNKNOWN
