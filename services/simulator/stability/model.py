"""The study's fast model of a cluster, and its four policies.

GPUs are interchangeable, and a policy decides at each arrival and departure. A job is its index in
order of arrival. There is no placement and no grace, which makes this many times as fast as the
core.
"""

import math
from collections import defaultdict, deque
from heapq import heapify, heappop, heappush
from itertools import islice
from typing import Protocol

from tenure.services.simulator.stability.cell import GPUS, CellJobs

Ends = list[float]  # each job's time of completion; infinite if it had none
Ranked = tuple[float, int]  # the estimated work left, and the job, so that ties go by arrival


class ModelCluster:
    """The GPUs, the clock, and how far each job has come."""

    def __init__(self, jobs: CellJobs, restart_cost: float) -> None:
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
        """For each running job, the estimated work that it has left, and the job."""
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


class ModelPolicy(Protocol):
    def __init__(self, cluster: ModelCluster) -> None: ...
    def admit(self, job: int) -> None: ...
    def decide(self) -> None: ...


def simulate_model(
    jobs: CellJobs, policy_class: type[ModelPolicy], restart_cost: float, most_present: int
) -> Ends:
    """Run until all jobs have ended, unless too many pile up or they take too long to drain."""
    cluster, ends = ModelCluster(jobs, restart_cost), [math.inf] * len(jobs.arrivals)
    policy, arrivals, give_up_at = policy_class(cluster), [*jobs.arrivals, math.inf], deadline(jobs)
    arrived = ended = 0
    while arrived - ended <= most_present:
        arrival, departure = arrivals[arrived], cluster.next_exit()
        if arrival > give_up_at and departure > give_up_at:
            break
        if departure <= arrival:
            ends[cluster.finish_next()] = departure
            ended += 1
        else:
            cluster.now = arrival
            policy.admit(arrived)
            arrived += 1
        policy.decide()
    return ends


def deadline(jobs: CellJobs) -> float:
    """When to give up: after as long again as the arrivals took, or longer for a heavy tail."""
    last = jobs.arrivals[-1]
    return last + max(last, 2 * max(jobs.durations)) + 1


class ModelFifo:
    """Start jobs in order, and stop at the first that does not fit."""

    def __init__(self, cluster: ModelCluster) -> None:
        self.cluster, self.queue = cluster, deque[int]()

    def admit(self, job: int) -> None:
        self.queue.append(job)

    def decide(self) -> None:
        cluster, queue = self.cluster, self.queue
        while queue and cluster.widths[queue[0]] <= cluster.free:
            cluster.start(queue.popleft())


class ModelEasy(ModelFifo):
    """As FIFO. Then reserve for the first that waits, and start any that would not delay it."""

    def decide(self) -> None:
        super().decide()
        cluster, widths, free = self.cluster, self.cluster.widths, self.cluster.free
        fitting = free and [job for job in islice(self.queue, 1, None) if widths[job] <= free]
        if not fitting:
            return
        wait, spare = self._reservation(widths[self.queue[0]])
        for job in fitting:
            in_time = cluster.estimates[job] <= wait
            if widths[job] <= cluster.free and (in_time or widths[job] <= spare):
                spare -= 0 if in_time else widths[job]
                self.queue.remove(job)
                cluster.start(job)

    def _reservation(self, width: int) -> tuple[float, int]:
        """How long until this many GPUs are free, and how many more are free by then."""
        wait, free = 0.0, self.cluster.free
        for left, job in sorted(self.cluster.remainders()):
            if free >= width and left > wait:
                break
            wait, free = left, free + self.cluster.widths[job]
        return wait, free - width


class ModelSrpt:
    """Go through all jobs from the shortest remainder up, and run each that fits."""

    def __init__(self, cluster: ModelCluster) -> None:
        # A heap for each width: once one job does not fit, the thousands behind it are skipped.
        self.cluster, self.waiting = cluster, defaultdict[int, list[Ranked]](list)

    def admit(self, job: int) -> None:
        heappush(self.waiting[self.cluster.widths[job]], (self.cluster.estimates[job], job))

    def decide(self) -> None:
        cluster, free, stopped = self.cluster, GPUS, []
        if not (order := [heap[0] for heap in self.waiting.values() if heap]):
            return
        order += cluster.remainders()
        heapify(order)
        while order:
            _, job = heappop(order)
            width, runs = cluster.widths[job], job in cluster.running
            if width <= free:
                free -= width
                if not runs:
                    self._start_first(self.waiting[width], order)
            elif runs:
                stopped.append(job)
        for job in stopped:
            cluster.stop(job)
            self.admit(job)

    def _start_first(self, heap: list[Ranked], order: list[Ranked]) -> None:
        self.cluster.start(heappop(heap)[1])
        if heap:
            heappush(order, heap[0])


class ModelServerFilling:
    """Take the fewest shortest jobs that could fill the GPUs, and run those, widest first."""

    def __init__(self, cluster: ModelCluster) -> None:
        self.cluster, self.waiting = cluster, list[Ranked]()

    def admit(self, job: int) -> None:
        heappush(self.waiting, (self.cluster.estimates[job], job))

    def decide(self) -> None:
        if not self.waiting:
            return
        cluster, free, unchosen = self.cluster, GPUS, set(self.cluster.running)
        for job in sorted(self._shortest(), key=cluster.widths.__getitem__, reverse=True):
            if cluster.widths[job] <= free:
                free -= cluster.widths[job]
                if job in unchosen:
                    unchosen.remove(job)
                else:
                    cluster.start(job)
            elif job not in unchosen:
                self.admit(job)
        for job in unchosen:
            cluster.stop(job)
            self.admit(job)

    def _shortest(self) -> list[int]:
        """The waiting jobs among them are removed from the heap."""
        running, waiting = sorted(self.cluster.remainders(), reverse=True), self.waiting
        jobs, total, widths = [], 0, self.cluster.widths
        while total < GPUS and (running or waiting):
            runs = running and (not waiting or running[-1] < waiting[0])
            _, job = running.pop() if runs else heappop(waiting)
            jobs.append(job)
            total += widths[job]
        return jobs


MODEL_POLICIES: dict[str, type[ModelPolicy]] = {
    "fifo": ModelFifo,
    "easy": ModelEasy,
    "srpt": ModelSrpt,
    "server-filling": ModelServerFilling,
}
