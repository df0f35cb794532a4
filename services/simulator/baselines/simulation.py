"""Simulates a trace under a baseline, and gives a `Schedule` as the engine does."""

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
from tenure.services.simulator.baselines.executor import BaselineExecutor, Phase
from tenure.services.simulator.baselines.interface import Baseline, BaselineJob
from tenure.services.simulator.engine.simulation import OnProgress, StopSimulation
from tenure.services.simulator.faults import HostFault
from tenure.services.simulator.schedule import Costs, RefusedJob, Schedule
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
MAX_REPORTS_WITHOUT_WORK = 64  # after the last submission, before it gives up

Match = Literal["median", "mean"]


class EstimateError(Frozen, frozen=True):
    """The error in the durations that `easy`, `srpt` and `server-filling` are told.

    It is a lognormal factor whose median, or whose mean, is 1. A sigma of 0 makes them exact.
    """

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
    executor = BaselineExecutor(as_one_pool(cluster), costs, BASELINES[name])
    records, refused, jobs = [], [], []
    admitted = admit_for_baseline(cluster, trace)
    for record, estimate in zip(admitted, error.estimates(trace), strict=True):
        if isinstance(record, RefusedJob):
            refused.append(record)
            continue
        records.append(record)
        if record.gpus:
            jobs.append(BaselineJob(record, record.id, int(record.gpus), estimate))
        else:
            # A job with no GPU never waits, since the baselines take CPUs to be plentiful.
            run = record.start_run((Member(cluster.hosts[0].name),), record.row.submit, costs)
            record.ended, record.work_left = run.end, 0
    for fault in faults:
        executor.calls.add(fault.start, Phase.FAULT, executor.start_fault, fault)
    not_queued = len(trace) - len(jobs)
    if jobs:
        with suppress(StopSimulation):
            _run(executor, jobs, lambda ended, time: on_progress(not_queued + ended, time))
    for job in jobs:
        if job.hosts:
            job.record.runs.pop()  # A run that never ended is not part of the schedule.
    return Schedule(records, refused, costs, executor.outages)


def _run(executor: BaselineExecutor, jobs: list[BaselineJob], on_progress: OnProgress) -> None:
    _submit_one_by_one(executor, jobs)
    first, last = jobs[0].record.row.submit, jobs[-1].record.row.submit
    idle_reports = 0
    while executor.calls and executor.ended < len(jobs) and idle_reports < MAX_REPORTS_WITHOUT_WORK:
        before = executor.ended, executor.last_work
        for _ in range(EVENTS_BETWEEN_REPORTS):
            if not executor.calls or executor.ended == len(jobs):
                break
            executor.now, call, arguments = executor.calls.pop()
            call(*arguments)
        on_progress(executor.ended, max(0, executor.now - first))
        is_idle = executor.now > last and before == (executor.ended, executor.last_work)
        idle_reports = idle_reports + 1 if is_idle else 0


def _submit_one_by_one(executor: BaselineExecutor, jobs: Iterable[BaselineJob]) -> None:
    """Each submission queues the next, which keeps the heap small."""
    upcoming = iter(jobs)

    def plan_next() -> None:
        if job := next(upcoming, None):
            executor.calls.add(job.record.row.submit, Phase.SUBMISSION, submit, job)

    def submit(job: BaselineJob) -> None:
        executor.enqueue(job)
        plan_next()

    plan_next()
