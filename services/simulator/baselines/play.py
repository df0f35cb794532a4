"""Plays a trace under a baseline, and gives the same kind of schedule as the core's simulation."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.jobs import Member
from tenure.services.simulator.baselines.admission import admit_whole
from tenure.services.simulator.baselines.baseline import Baseline
from tenure.services.simulator.baselines.blindness import as_one_pool
from tenure.services.simulator.baselines.easy import Easy
from tenure.services.simulator.baselines.estimates import EstimateError
from tenure.services.simulator.baselines.fifo import Fifo
from tenure.services.simulator.baselines.outages import RunsWithOutages
from tenure.services.simulator.baselines.priority import Priority
from tenure.services.simulator.baselines.quota import Quota
from tenure.services.simulator.baselines.runs import Runs
from tenure.services.simulator.baselines.server_filling import ServerFilling
from tenure.services.simulator.baselines.srpt import Srpt
from tenure.services.simulator.baselines.task import Task
from tenure.services.simulator.baselines.timetable import Turn
from tenure.services.simulator.engine import GiveUp, OnProgress
from tenure.services.simulator.faults import Fault
from tenure.services.simulator.schedule import Costs, JobRecord, Refused, RunRecord, Schedule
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


def simulate_baseline(
    name: str,
    cluster: ClusterFile,
    trace: Sequence[TraceJob],
    costs: Costs,
    error: EstimateError,
    on_progress: OnProgress = lambda jobs, time: None,
    faults: Sequence[Fault] = (),
) -> Schedule:
    runs = RunsWithOutages(as_one_pool(cluster), costs, BASELINES[name])
    jobs, refused, tasks = [], [], []
    for job, estimate in zip(admit_whole(cluster, trace), error.estimates(trace), strict=True):
        if isinstance(job, Refused):
            refused.append(job)
            continue
        jobs.append(job)
        if job.gpus:
            tasks.append(Task(job, job.id, int(job.gpus), estimate))
        else:
            _run_at_once(job, cluster.hosts[0].name)
    for fault in faults:
        runs.timetable.add(fault.start, Turn.FAULT, runs.strike, fault)
    aside = len(trace) - len(tasks)
    if tasks:
        with suppress(GiveUp):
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


def _play(runs: Runs, tasks: list[Task], on_progress: OnProgress) -> None:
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


def _submit_in_turn(runs: Runs, tasks: Iterable[Task]) -> None:
    """Each submission plans the next, which keeps the timetable short."""
    coming = iter(tasks)

    def plan_next() -> None:
        if task := next(coming, None):
            runs.timetable.add(task.job.row.submit, Turn.SUBMISSION, submit, task)

    def submit(task: Task) -> None:
        runs.enqueue(task)
        plan_next()

    plan_next()
