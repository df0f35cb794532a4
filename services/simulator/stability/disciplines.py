"""The study's four policies, on the lean model."""

from collections import defaultdict, deque
from heapq import heapify, heappop, heappush
from itertools import islice

from tenure.services.simulator.stability.cell import GPUS
from tenure.services.simulator.stability.model import Discipline, Machine

Ranked = tuple[float, int]  # a job after its estimated remainder, so that ties go by arrival


class Fifo:
    """Start jobs in order, and stop at the first that does not fit."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.queue = machine, deque[int]()

    def admit(self, job: int) -> None:
        self.queue.append(job)

    def decide(self) -> None:
        machine, queue = self.machine, self.queue
        while queue and machine.widths[queue[0]] <= machine.free:
            machine.start(queue.popleft())


class Easy(Fifo):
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


class GreedySrpt:
    """Go through all jobs from the shortest remainder up, and run each that fits."""

    def __init__(self, machine: Machine) -> None:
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


class ServerFilling:
    """Take the fewest shortest jobs that could fill the GPUs, and run those, widest first."""

    def __init__(self, machine: Machine) -> None:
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
    "fifo": Fifo,
    "easy": Easy,
    "srpt": GreedySrpt,
    "server-filling": ServerFilling,
}
