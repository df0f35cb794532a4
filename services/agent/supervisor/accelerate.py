"""Keeps `accelerate launch` from training a lone copy on each host of a gang.

It reads its peers from no variable of its own, and by default takes its host for the only one. So
where it is the job's command, it is given flags. A script cannot be given any, so a gang is also
watched for workers that do not know of the other hosts.
"""

import math
import os
from collections.abc import Callable, Sequence
from itertools import pairwise

from tenure.services.agent.supervisor import process_tree
from tenure.services.agent.supervisor.linux import boot_seconds
from tenure.services.agent.supervisor.process_tree import Process, accelerate_flags_start

LONE_COPIES = (
    "`accelerate launch` started a lone copy, which knows of no other host. "
    "Make it the job's own command, or use torchrun. If it is meant so, add --num_machines 1"
)
# A look scans /proc, so the pause between looks grows with the run's age.
PAUSE_FRACTION = 0.02
SHORTEST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60.0


def needs_peers(argv: Sequence[str]) -> bool:
    """Whether it is an `accelerate launch` whose owner has not said how many hosts it has."""
    return accelerate_flags_start(argv) is not None and _stated_host_count(argv) is None


def with_flags(argv: Sequence[str], **flags: object) -> list[str]:
    """The owner's own flags come later, and so they win."""
    start = accelerate_flags_start(argv)
    return [*argv[:start], *(f"--{name}={value}" for name, value in flags.items()), *argv[start:]]


class LoneCopyWatchdog:
    def __init__(self, is_in_gang: bool, processes: Callable[[], list[int]]) -> None:
        self._processes = processes
        self._started_at = boot_seconds()
        self.due = self._started_at + SHORTEST_PAUSE_SECONDS if is_in_gang else math.inf

    def check(self) -> str:
        """Why the run must be killed, or "". It does nothing before it is `due`."""
        if (now := boot_seconds()) < self.due:
            return ""
        pause = PAUSE_FRACTION * (now - self._started_at)
        self.due = now + min(max(pause, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
        processes = filter(None, map(process_tree.inspect, self._processes()))
        return LONE_COPIES if any(map(_has_lone_worker, processes)) else ""


def _has_lone_worker(process: Process) -> bool:
    argv = process.argv()
    if accelerate_flags_start(argv) is None or _stated_host_count(argv) == "1":
        return False
    # A child has its parent's command line until its exec. A worker's own children, such as its
    # data loaders, are not looked at, and neither are the launchers of DeepSpeed and MPI.
    children = process_tree.children_of(process.pid)
    workers = (each for each in children if each.name.startswith("python") and each.argv() != argv)
    return any(map(_is_lone, workers))


def _is_lone(worker: Process) -> bool:
    entries = os.fsdecode(process_tree.read_proc(worker.pid, "environ")).split("\0")
    variables = dict(entry.partition("=")[::2] for entry in entries)
    is_worker = "ACCELERATE_MIXED_PRECISION" in variables  # The launcher sets it for each one.
    return is_worker and variables.get("WORLD_SIZE", "1") == variables.get("LOCAL_WORLD_SIZE", "1")


def _stated_host_count(argv: Sequence[str]) -> str | None:
    words = [part for word in argv for part in word.split("=", 1)]
    pairs = pairwise(words)
    return next((n for flag, n in pairs if flag in ("--num_machines", "--num-machines")), None)
