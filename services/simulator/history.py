"""Reads history.csv, the real starts and ends of a trace's jobs, as a schedule to score."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.errors import BadInput
from tenure.schemas.system.table_files import TableFile
from tenure.schemas.units import SECOND
from tenure.services.simulator.baselines.admission import admit
from tenure.services.simulator.schedule import Costs, Schedule, ScheduledJob, ScheduledRun
from tenure.services.simulator.trace import TraceJob, read_time

FILE = "history.csv"
COLUMNS = ("job", "start", "end")
AS_IT_HAPPENED = "as it happened"


def read_history(path: Path, cluster: ClusterFile, trace: Sequence[TraceJob]) -> Schedule:
    """The schedule has the jobs that are in both files, and that a simulation would admit."""
    if not any(TableFile(path, COLUMNS)):  # Some sources record no real starts.
        return Schedule([], [], Costs())
    runs, jobs = _read_runs(path, {row.name: row for row in trace}), []
    for job in admit(cluster, trace):
        if isinstance(job, ScheduledJob) and job.row.name in runs:
            job.runs = sorted(runs[job.row.name], key=lambda run: run.start)
            job.ended = max(run.end for run in job.runs)
            jobs.append(job)
    if not runs:
        raise BadInput(f"{path} has no start of any job in the trace. Import again, or remove it.")
    return Schedule(jobs, [], Costs())


def _read_runs(path: Path, rows: dict[str, TraceJob]) -> dict[str, list[ScheduledRun]]:
    table, runs = TableFile(path, COLUMNS, numbers=("start", "end")), defaultdict(list)
    for name, started, ended in table:
        name = name.strip()
        if (row := rows.get(name)) is None or not started.strip():
            continue
        start = read_time(table, "start", started)
        end = read_time(table, "end", ended) if ended.strip() else start + row.duration
        if not row.submit <= start <= end:
            raise table.fault(
                f"job {name[:40]!r} was submitted at {row.submit / SECOND:.15g}, so it cannot have "
                f"run from {started.strip()} to {ended.strip() or 'its end'}. "
                "Give seconds on the trace's clock, or remove the file."
            )
        runs[name].append(ScheduledRun((), start, start, end))
    return runs
