"""Runs several simulations at once, each in a process, and reports how far each of them is."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, NamedTuple, TypeVar

from tenure.schemas.errors import TenureError, Unavailable
from tenure.services.simulator.engine.simulation import OnProgress

T = TypeVar("T")

Tell = Callable[[int, int | None], None]  # a simulation, and its jobs that are over; None if done


class Simulation(NamedTuple, Generic[T]):
    label: str
    run: Callable[[OnProgress], T]


class _Done(NamedTuple, Generic[T]):
    result: T


def run_all(simulations: Sequence[Simulation[T]], most: int | None, tell: Tell) -> list[T]:
    """The results, in order. An error or an interrupt ends all that still run.

    With no `most`, one runs on each core that this process may use.
    """
    to_start, done = list(range(len(simulations))), dict[int, T]()
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    try:
        while to_start or running:
            while to_start and len(running) < (most or _cores()):
                number = to_start.pop(0)
                with _interrupts_held():
                    pipe, process = _start(simulations[number])
                    running[pipe] = number, process
            ready = wait(list(running))
            for pipe in [pipe for pipe in running if pipe in ready]:
                number, process = running[pipe]
                if isinstance(news := _receive(pipe, simulations[number]), _Done):
                    done[number] = news.result
                    del running[pipe]
                    pipe.close()
                    process.join()
                tell(number, news if isinstance(news, int) else None)
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
    return [done[number] for number in sorted(done)]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A fork's hooks would swallow one. A child holds them for good, since its parent ends it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(simulation: Simulation[T]) -> tuple[Connection, BaseProcess]:
    forks = multiprocessing.get_context("fork")  # A child then has the trace without a copy.
    ours, theirs = forks.Pipe(duplex=False)
    process = forks.Process(target=_work, args=(simulation, theirs))
    process.start()
    theirs.close()
    return ours, process


def _work(simulation: Simulation[T], pipe: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        pipe.send(_Done(simulation.run(lambda jobs, time: pipe.send(jobs))))
    except TenureError as error:
        pipe.send(error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _receive(pipe: Connection, simulation: Simulation[T]) -> int | _Done[T]:
    try:
        news: int | _Done[T] | TenureError = pipe.recv()
    except (EOFError, OSError):
        raise Unavailable(
            f"the simulation of {simulation.label!r} died. If memory ran out, lower --parallel."
        ) from None
    if isinstance(news, TenureError):
        raise news
    return news
