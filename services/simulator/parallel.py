"""Runs several trials at once, each in a process, and reports how far each of them is."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from tenure.schemas.errors import TenureError, Unavailable
from tenure.services.simulator.summary import Summary
from tenure.services.simulator.trial import Conditions, Trial, run_trial

OnProgress = Callable[[int, int | None], None]  # a trial, and its jobs that are over; None if done


def run_trials(
    trials: Sequence[Trial],
    folders: Sequence[Path],
    conditions: Conditions,
    most: int,
    tell: OnProgress,
) -> list[Summary]:
    """The summaries, in the trials' order. An error or an interrupt ends all that still run."""
    to_start, done = list(range(len(trials))), dict[int, Summary]()
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    try:
        while to_start or running:
            while to_start and len(running) < most:
                number = to_start.pop(0)
                with _interrupts_held():
                    pipe, process = _start(trials[number], conditions, folders[number])
                    running[pipe] = number, process
            ready = wait(list(running))
            for pipe in [pipe for pipe in running if pipe in ready]:
                number, process = running[pipe]
                if isinstance(news := _receive(pipe, trials[number]), Summary):
                    done[number] = news
                    del running[pipe]
                    pipe.close()
                    process.join()
                tell(number, news if isinstance(news, int) else None)
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
    return [done[number] for number in sorted(done)]


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A fork's hooks would swallow one. A child holds them for good, since its parent ends it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(trial: Trial, conditions: Conditions, folder: Path) -> tuple[Connection, BaseProcess]:
    forks = multiprocessing.get_context("fork")  # A child then has the trace without a copy.
    ours, theirs = forks.Pipe(duplex=False)
    process = forks.Process(target=_work, args=(trial, conditions, folder, theirs, os.getpid()))
    process.start()
    theirs.close()
    return ours, process


def _work(
    trial: Trial, conditions: Conditions, folder: Path, pipe: Connection, parent: int
) -> None:
    def send(news: int | Summary | TenureError) -> None:
        if os.getppid() != parent:
            raise SystemExit(1)
        pipe.send(news)

    try:
        send(run_trial(trial, conditions, folder, lambda jobs, time: send(jobs)))
    except TenureError as error:
        send(error)


def _receive(pipe: Connection, trial: Trial) -> int | Summary:
    try:
        news: int | Summary | TenureError = pipe.recv()
    except (EOFError, OSError):
        raise Unavailable(
            f"the simulation of {trial.label!r} died. If memory ran out, lower --parallel."
        ) from None
    if isinstance(news, TenureError):
        raise news
    return news
