"""Plays a trace under a baseline, and gives the same kind of schedule as the core's simulation."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from random import Random
from typing import Literal

from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Member
from tenure.schemas.units import Millis
from tenure.services.simulator.baselines.admission import admit_for_baseline, as_one_pool
from tenure.services.simulator.baselines.by_arrival import Easy, Fifo, Priority, Quota
from tenure.services.simulator.baselines.by_duration import ServerFilling, Srpt
from tenure.services.simulator.baselines.executor import Phase, Runs, RunsWithOutages
from tenure.services.simulator.baselines.interface import Baseline, BaselineJob
from tenure.services.simulator.engine.simulation import OnProgress, StopSimulation
from tenure.services.simulator.faults import HostFault
from tenure.services.simulator.schedule import Costs, JobRecord, RefusedJob, RunRecord, Schedule
from tenure.services.simulator.trace import TraceJob

BASELINES: dict[str, type[Baseline]] = {
    "fifo": Fifo,
    "easy": Easy,
    "srpt": Srpt,
    "server-filling": ServerFilling,
    "priority": Priority,
    "quota": Quota,
}
TOLD_DURATIONS = ("easy", "srpt", "server-filling")
EVENTS_BETWEEN_REPORTS = 4096
MOST_FRUITLESS_REPORTS = 64  # With no job to come and no work kept for this long, none will be.
Match = Literal["median", "mean"]


class EstimateError(Frozen, frozen=True):
    """A lognormal factor, whose median or whose mean is 1. A sigma of 0 makes estimates exact."""

    sigma: float = 0.0
    match: Match = "median"
    seed: int = 1

    def estimates(self, trace: Sequence[TraceJob]) -> Iterator[Millis]:
        chance = Random(f"estimates {self.seed}")
        shift = self.sigma**2 / 2 if self.match == "mean" else 0
        for row in trace:
            yield round(row.duration * math.exp(self.sigma * chance.gauss() - shift))


def simulate_baseline(
    name: str,
    cluster: ClusterFile,
    trace: Sequence[TraceJob],
    costs: Costs,
    error: EstimateError,
    on_progress: OnProgress = lambda jobs, time: None,
    faults: Sequence[HostFault] = (),
) -> Schedule:
    runs = RunsWithOutages(as_one_pool(cluster), costs, BASELINES[name])
    jobs, refused, tasks = [], [], []
    for job, estimate in zip(
        admit_for_baseline(cluster, trace), error.estimates(trace), strict=True
    ):
        if isinstance(job, RefusedJob):
            refused.append(job)
            continue
        jobs.append(job)
        if job.gpus:
            tasks.append(BaselineJob(job, job.id, int(job.gpus), estimate))
        else:
            _run_at_once(job, cluster.hosts[0].name)
    for fault in faults:
        runs.timetable.add(fault.start, Phase.FAULT, runs.strike, fault)
    aside = len(trace) - len(tasks)
    if tasks:
        with suppress(StopSimulation):
            _play(runs, tasks, lambda over, time: on_progress(aside + over, time))
    for task in tasks:
        if task.hosts:
            task.job.runs.pop()  # A run that never ended is no part of the schedule.
    return Schedule(jobs, refused, costs, runs.outages)


def _run_at_once(job: JobRecord, host: str) -> None:
    """The baselines share out GPUs alone, and take CPUs to be plentiful."""
    start = job.row.submit
    job.ended, job.work_left = start + job.row.duration, 0
    job.runs.append(RunRecord((Member(host),), start, start, job.ended))


def _play(runs: Runs, tasks: list[BaselineJob], on_progress: OnProgress) -> None:
    _submit_in_turn(runs, tasks)
    first, last = tasks[0].job.row.submit, tasks[-1].job.row.submit
    fruitless = 0
    while runs.timetable and runs.over < len(tasks) and fruitless < MOST_FRUITLESS_REPORTS:
        before = runs.over, runs.last_work
        for _ in range(EVENTS_BETWEEN_REPORTS):
            if not runs.timetable or runs.over == len(tasks):
                break
            runs.now, call, arguments = runs.timetable.pop()
            call(*arguments)
        on_progress(runs.over, max(0, runs.now - first))
        fruitless = (
            fruitless + 1 if runs.now > last and before == (runs.over, runs.last_work) else 0
        )


def _submit_in_turn(runs: Runs, tasks: Iterable[BaselineJob]) -> None:
    """Each submission plans the next, which keeps the timetable short."""
    coming = iter(tasks)

    def plan_next() -> None:
        if task := next(coming, None):
            runs.timetable.add(task.job.row.submit, Phase.SUBMISSION, submit, task)

    def submit(task: BaselineJob) -> None:
        runs.enqueue(task)
        plan_next()

    plan_next()
