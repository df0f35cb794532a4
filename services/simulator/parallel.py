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

# It takes the number of a simulation, and how many of its jobs have ended, or None once it is done.
OnReport = Callable[[int, int | None], None]


class Simulation(NamedTuple, Generic[T]):
    label: str
    run: Callable[[OnProgress], T]


class _Done(NamedTuple, Generic[T]):
    result: T


def run_all(simulations: Sequence[Simulation[T]], most: int | None, on_report: OnReport) -> list[T]:
    """Return the results in order. An error or an interrupt kills those that still run.

    At most `most` run at once, or by default one on each core that this process may use.
    """
    to_start, done = list(range(len(simulations))), dict[int, T]()
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    try:
        while to_start or running:
            while to_start and len(running) < (most or _cores()):
                number = to_start.pop(0)
                with _interrupts_blocked():
                    pipe, process = _start(simulations[number])
                    running[pipe] = number, process
            ready = wait(list(running))
            for pipe in [pipe for pipe in running if pipe in ready]:
                number, process = running[pipe]
                if isinstance(message := _receive(pipe, simulations[number]), _Done):
                    done[number] = message.result
                    del running[pipe]
                    pipe.close()
                    process.join()
                on_report(number, message if isinstance(message, int) else None)
    finally:
        for _, process in running.values():
            process.kill()
            process.join()
    return [done[number] for number in sorted(done)]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A fork's hooks would swallow a Ctrl-C. The child stays blocked, as its parent kills it."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(simulation: Simulation[T]) -> tuple[Connection, BaseProcess]:
    forks = multiprocessing.get_context("fork")  # A child then has the trace without a copy.
    ours, theirs = forks.Pipe(duplex=False)
    process = forks.Process(target=_run_in_child, args=(simulation, theirs))
    process.start()
    theirs.close()
    return ours, process


def _run_in_child(simulation: Simulation[T], pipe: Connection) -> None:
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
        message: int | _Done[T] | TenureError = pipe.recv()
    except (EOFError, OSError):
        raise Unavailable(
            f"the simulation of {simulation.label!r} died. If memory ran out, lower --parallel."
        ) from None
    if isinstance(message, TenureError):
        raise message
    return message
