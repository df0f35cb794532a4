"""Ends a step whose tasks would otherwise wait for ever, or for longer than --wait allows."""

import os
import signal
import threading
from collections.abc import Callable

from tenure.services.slurm.messages import print_error
from tenure.services.slurm.running.link import Abort, LinkMessage, RankState, TaskEnded
from tenure.services.slurm.running.remote_task import TaskMonitor
from tenure.services.slurm.step_records import Use

REPORT_SECONDS = 0.5


class StepWatch:
    def __init__(self, monitor: TaskMonitor, wait_seconds: int) -> None:
        self.code: int | None = None  # the step's exit code, if a task's failure ended it
        self._monitor, self._wait_seconds = monitor, wait_seconds
        self._lock = threading.Condition()
        self._uses: dict[int, Use | None] = {}
        self._in_mpi: set[int] = set()  # between MPI_Init and MPI_Finalize
        self._joined: set[int] = set()
        self._absent: TaskEnded | None = None  # the first task to end without MPI_Init

    def notice(self, message: LinkMessage) -> None:
        with self._lock:
            if isinstance(message, TaskEnded):
                self._uses[message.rank] = message.use
                self._lock.notify_all()
            match message:
                case Abort(reason, code):
                    self._abort(reason, code)
                case RankState(rank, finalized=True):
                    self._in_mpi.discard(rank)
                case RankState(rank) if rank in self._in_mpi:
                    self._abort(
                        f"two processes of task {rank} called MPI_Init. Start one in each task, "
                        "or give srun --mpi=none if they are not to be ranks of one program",
                        1,
                    )
                case RankState(rank):
                    self._in_mpi.add(rank)
                    self._joined.add(rank)
                case TaskEnded(rank, code) if code and rank in self._in_mpi:
                    self._abort(f"task {rank} failed before MPI_Finalize", code)
                case TaskEnded(rank) if rank not in self._joined:
                    self._absent = self._absent or message
            if self._absent and self._in_mpi:
                reason = f"task {self._absent.rank} ended without MPI_Init, and others wait for it"
                self._abort(reason, self._absent.code)
        if isinstance(message, TaskEnded):
            self.start_waiting()

    def uses(self, tasks: int) -> dict[int, Use]:
        """What each rank used. A runner's last report may come just after its exit code."""
        with self._lock:
            self._lock.wait_for(lambda: len(self._uses) >= tasks, REPORT_SECONDS)
            return {rank: use for rank, use in self._uses.items() if use}

    def start_waiting(self) -> None:
        """Call it when any task has ended."""
        seconds, self._wait_seconds = self._wait_seconds, 0
        if seconds:
            reason = f"the first task ended {seconds}s ago, so --wait ends the others."
            _later(seconds, lambda: self._end(reason))

    def _abort(self, reason: str, code: int) -> None:
        if self.code is None:
            self.code = code % 256 or 1
            self._end(f"{reason}. The step is ended.")

    def _end(self, reason: str) -> None:
        def kill() -> None:
            print_error(reason)
            self._monitor.signal(signal.SIGKILL)

        # One task may die of a stop signal at once, while another is saving a checkpoint.
        if self._monitor.was_signalled:
            _later(float(os.environ["TENURE_GRACE"]), kill)
        else:
            kill()


def _later(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
