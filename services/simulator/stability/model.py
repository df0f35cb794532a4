"""The study's lean model: interchangeable GPUs, and a decision at each arrival and departure.

A job is its index in order of arrival. A discipline keeps those that wait, and starts and stops
them. There is no placement and no grace, which makes this many times as fast as the core.
"""

import math
from collections import defaultdict, deque
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import Protocol

from tenure.services.simulator.stability.cell import GPUS, Jobs

Ends = list[float]  # each job's time of completion; infinite if it had none


class ModelCluster:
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
    def __init__(self, machine: ModelCluster) -> None: ...
    def admit(self, job: int) -> None: ...
    def decide(self) -> None: ...


def simulate_model(
    jobs: Jobs, kind: type[Discipline], restart_cost: float, most_present: int
) -> Ends:
    """Until all have ended. It gives up if too many pile up, or if they take too long to drain."""
    machine, ends = ModelCluster(jobs, restart_cost), [math.inf] * len(jobs.arrivals)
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


# MERGED: The study's four policies, on the lean model.

Ranked = tuple[float, int]  # a job after its estimated remainder, so that ties go by arrival


class ModelFifo:
    """Start jobs in order, and stop at the first that does not fit."""

    def __init__(self, machine: ModelCluster) -> None:
        self.machine, self.queue = machine, deque[int]()

    def admit(self, job: int) -> None:
        self.queue.append(job)

    def decide(self) -> None:
        machine, queue = self.machine, self.queue
        while queue and machine.widths[queue[0]] <= machine.free:
            machine.start(queue.popleft())


class ModelEasy(ModelFifo):
    """As FIFO. Then reserve for the first that waits, and start any that would not delay it."""

    def decide(self) -> None:
        super().decide()
        machine, widths, free = self.machine, self.machine.widths, self.machine.free
        fitting = free and [job for job in islice(self.queue, 1, None) if widths[job] <= free]
        if not fitting:
            return
        wait, spare = self._reservation(widths[self.queue[0]])
        for job in fitting:
            in_time = machine.estimates[job] <= wait
            if widths[job] <= machine.free and (in_time or widths[job] <= spare):
                spare -= 0 if in_time else widths[job]
                self.queue.remove(job)
                machine.start(job)

    def _reservation(self, width: int) -> tuple[float, int]:
        """How long until this many GPUs are free, and how many more are free by then."""
        wait, free = 0.0, self.machine.free
        for left, job in sorted(self.machine.remainders()):
            if free >= width and left > wait:
                break
            wait, free = left, free + self.machine.widths[job]
        return wait, free - width


class ModelSrpt:
    """Go through all jobs from the shortest remainder up, and run each that fits."""

    def __init__(self, machine: ModelCluster) -> None:
        # A heap for each width: once one job does not fit, thousands behind it need no look.
        self.machine, self.waiting = machine, defaultdict[int, list[Ranked]](list)

    def admit(self, job: int) -> None:
        heappush(self.waiting[self.machine.widths[job]], (self.machine.estimates[job], job))

    def decide(self) -> None:
        machine, free, stopped = self.machine, GPUS, []
        if not (order := [heap[0] for heap in self.waiting.values() if heap]):
            return
        order += machine.remainders()
        heapify(order)
        while order:
            _, job = heappop(order)
            width, runs = machine.widths[job], job in machine.running
            if width <= free:
                free -= width
                if not runs:
                    self._start_first(self.waiting[width], order)
            elif runs:
                stopped.append(job)
        for job in stopped:
            machine.stop(job)
            self.admit(job)

    def _start_first(self, heap: list[Ranked], order: list[Ranked]) -> None:
        self.machine.start(heappop(heap)[1])
        if heap:
            heappush(order, heap[0])


class ModelServerFilling:
    """Take the fewest shortest jobs that could fill the GPUs, and run those, widest first."""

    def __init__(self, machine: ModelCluster) -> None:
        self.machine, self.waiting = machine, list[Ranked]()

    def admit(self, job: int) -> None:
        heappush(self.waiting, (self.machine.estimates[job], job))

    def decide(self) -> None:
        if not self.waiting:
            return
        machine, free, unchosen = self.machine, GPUS, set(self.machine.running)
        for job in sorted(self._shortest(), key=machine.widths.__getitem__, reverse=True):
            if machine.widths[job] <= free:
                free -= machine.widths[job]
                if job in unchosen:
                    unchosen.remove(job)
                else:
                    machine.start(job)
            elif job not in unchosen:
                self.admit(job)
        for job in unchosen:
            machine.stop(job)
            self.admit(job)

    def _shortest(self) -> list[int]:
        """Those that wait leave the heap."""
        running, waiting = sorted(self.machine.remainders(), reverse=True), self.waiting
        jobs, total, widths = [], 0, self.machine.widths
        while total < GPUS and (running or waiting):
            runs = running and (not waiting or running[-1] < waiting[0])
            _, job = running.pop() if runs else heappop(waiting)
            jobs.append(job)
            total += widths[job]
        return jobs


DISCIPLINES: dict[str, type[Discipline]] = {
    "fifo": ModelFifo,
    "easy": ModelEasy,
    "srpt": ModelSrpt,
    "server-filling": ModelServerFilling,
}
