"""Runs trials on several cores, and shows how far they are."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from tenure.schemas.errors import Unavailable
from tenure.schemas.units import HOUR
from tenure.services.simulator.progress import Progress
from tenure.services.simulator.stability.trial import Figures, Trial, run


def run_trials(trials: Sequence[Trial], processes: int) -> list[Figures]:
    done, jobs, hours = [], 0, 0.0
    with Progress(sum(trial.jobs for trial in trials), sys.stderr) as progress:
        for trial, figures in zip(trials, _in_order(trials, processes), strict=True):
            done.append(figures)
            jobs, hours = jobs + trial.jobs, hours + trial.jobs * trial.cell.mean_gap()
            progress.update(jobs, round(hours * HOUR))
    return done


def _in_order(trials: Sequence[Trial], processes: int) -> Iterator[Figures]:
    if (processes := min(processes, len(trials))) == 1:
        yield from map(run, trials)
        return
    with ProcessPoolExecutor(processes, initializer=_end_with_parent) as pool:
        futures = [pool.submit(run, trial) for trial in trials]
        try:
            yield from (future.result() for future in futures)
        except BrokenExecutor:
            raise Unavailable("a process died. If memory ran out, lower --parallel.") from None
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.kill()  # The pool would wait for its trials, which may take minutes.
            raise


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C then prints no traceback.
    threading.Thread(target=watch, daemon=True).start()
