"""The study's lean model: interchangeable GPUs, and a decision at each arrival and departure.

A job is its index in order of arrival. A discipline keeps those that wait, and starts and stops
them. There is no placement and no grace, which makes this many times as fast as the core.
"""

import math
from heapq import heappop, heappush
from typing import Protocol

from tenure.services.simulator.stability.cell import GPUS, Jobs

Ends = list[float]  # each job's time of completion; infinite if it had none


class Machine:
    """The GPUs, the clock, and how far each job has come."""

    def __init__(self, jobs: Jobs, restart_cost: float) -> None:
        self.now, self.free, self.widths = 0.0, GPUS, jobs.widths
        self.estimates = list(jobs.estimates)  # what was left at each job's last start or stop
        self.running: dict[int, float] = {}  # when each starts to work, after any restart
        self._work = list(jobs.durations)
        self._restart_cost, self._stopped = restart_cost, set[int]()
        self._exits: list[tuple[float, int, float]] = []

    def start(self, job: int) -> None:
        works_from = self.now + self._restart_cost if job in self._stopped else self.now
        self.running[job] = works_from
        self.free -= self.widths[job]
        heappush(self._exits, (works_from + self._work[job], job, works_from))

    def stop(self, job: int) -> None:
        done = max(self.now - self.running.pop(job), 0)
        self._work[job] -= done
        self.estimates[job] = max(self.estimates[job] - done, 0)
        self.free += self.widths[job]
        self._stopped.add(job)

    def remainders(self) -> list[tuple[float, int]]:
        """Each running job, after the work that it is thought to have left."""
        now, estimates = self.now, self.estimates
        return [
            (left if (left := estimates[job] - (now - since if now > since else 0)) > 0 else 0, job)
            for job, since in self.running.items()
        ]

    def next_exit(self) -> float:
        while self._exits:
            time, job, works_from = self._exits[0]
            if self.running.get(job) == works_from:
                return time
            heappop(self._exits)  # That run was stopped.
        return math.inf

    def finish_next(self) -> int:
        self.now, job, _ = heappop(self._exits)
        del self.running[job]
        self.free += self.widths[job]
        return job


class Discipline(Protocol):
    def __init__(self, machine: Machine) -> None: ...
    def admit(self, job: int) -> None: ...
    def decide(self) -> None: ...


def play(jobs: Jobs, kind: type[Discipline], restart_cost: float, most_present: int) -> Ends:
    """Until all have ended. It gives up if too many pile up, or if they take too long to drain."""
    machine, ends = Machine(jobs, restart_cost), [math.inf] * len(jobs.arrivals)
    discipline, arrivals, last_chance = kind(machine), [*jobs.arrivals, math.inf], deadline(jobs)
    arrived = ended = 0
    while arrived - ended <= most_present:
        arrival, departure = arrivals[arrived], machine.next_exit()
        if arrival > last_chance and departure > last_chance:
            break
        if departure <= arrival:
            ends[machine.finish_next()] = departure
            ended += 1
        else:
            machine.now = arrival
            discipline.admit(arrived)
            arrived += 1
        discipline.decide()
    return ends


def deadline(jobs: Jobs) -> float:
    """The study allows as long again as the arrivals took. A heavy tail may need more."""
    last = jobs.arrivals[-1]
    return last + max(last, 2 * max(jobs.durations)) + 1
