"""First in, first out: start jobs in order of arrival, and stop at the first that does not fit."""

from tenure.services.simulator.baselines.baseline import Baseline, Floor
from tenure.services.simulator.baselines.task import Line, Task


class Fifo(Baseline):
    def __init__(self, floor: Floor) -> None:
        super().__init__(floor)
        self.queue = Line()

    def add(self, task: Task) -> None:
        self.queue.add(task)

    def remove(self, task: Task) -> None:
        self.queue.remove(task)

    def decide(self) -> None:
        while self.queue and self.try_start(self.queue.tasks[0]):
            pass
