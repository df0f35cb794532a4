"""An import from end to end: read a history, propose a cluster, and write the four files."""

from operator import attrgetter
from pathlib import Path

from tenure.schemas.config.writing import config_text
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen
from tenure.schemas.units import Millis, seconds
from tenure.services.audit.past import iso_time
from tenure.services.importer import usage_file
from tenure.services.importer.history import (
    CountedReason,
    ImportedHistory,
    PastRun,
    cut_to_period,
    drop_duplicates,
    merge_runs,
)
from tenure.services.importer.options import ImportOptions
from tenure.services.importer.proposal import Proposal
from tenure.services.simulator import out_folder
from tenure.services.simulator.trace import (
    OPTION_COLUMNS,
    REQUIRED_COLUMNS,
    option_cells,
    time_cell,
)

FILES = ("cluster.toml", "trace.csv", "history.csv", "usage.csv")


class ImportSummary(Frozen, frozen=True):
    """`start` is the Unix time of the trace's second 0. `load` is its work over the capacity."""

    jobs: int
    users: int
    budgets: int
    hosts: int
    gpus: int
    start: float
    end: float
    load: float
    skipped: list[CountedReason]
    adjusted: list[CountedReason]
    notes: list[str]


def write_import(history: ImportedHistory, out: Path, options: ImportOptions) -> ImportSummary:
    drop_duplicates(history)
    cut_to_period(history, options)
    _require_jobs(history.runs, history)
    proposal = Proposal(history, options)
    jobs = list(proposal.jobs_that_fit(merge_runs(history)))
    _require_jobs(jobs, history)
    out_folder.prepare(out, FILES)
    with out_folder.writing_to(out):
        _write_cluster(out / "cluster.toml", proposal, jobs[0].submit)
        _write_trace(out / "trace.csv", jobs, proposal)
        _write_runs(out / "history.csv", history.runs, proposal, jobs[0].submit)
        uses = usage_file.last_week(history.runs, history.end, proposal.budget)
        rows = ((use.budget, use.user, use.hours_ago, f"{use.gpu_hours:.6f}") for use in uses)
        out_folder.write_table(out / "usage.csv", usage_file.COLUMNS, rows)
    return _summary(history, jobs, proposal)


def _require_jobs(jobs: list[PastRun], history: ImportedHistory) -> None:
    if not jobs:
        skipped = history.skipped.most_common()
        why = "".join(f"\n  {each.count:,} {each.reason} (first: {each.first})" for each in skipped)
        raise BadInput(
            "there is no job to import. Give a history and a period in which jobs ran."
            + (why and f" Skipped:{why}")
        )


def _write_cluster(path: Path, proposal: Proposal, origin: Millis) -> None:
    comment = (
        "# Proposed by `tenure import`. Edit it freely; another import to this folder replaces it."
        f"\n# The trace's second 0 is {iso_time(origin)}.\n\n"
    )
    text = config_text(proposal.cluster.config, proposal.cluster.hosts)
    path.write_text(comment + text, encoding="utf-8")


def _write_trace(path: Path, jobs: list[PastRun], proposal: Proposal) -> None:
    """An optional column is written only if some job has a value for it."""
    origin = jobs[0].submit
    cells = {options: option_cells(options) for options in {job.options for job in jobs}}
    columns = [name for name in OPTION_COLUMNS if any(name in each for each in cells.values())]
    trace = (
        (
            *(job.job, time_cell(job.submit - origin), proposal.budget(job), job.user),
            *(_gpus(job, proposal), time_cell(job.work), time_cell(proposal.min_runtime(job)), ""),
            *(cells[job.options].get(name, "") for name in columns),
        )
        for job in jobs
    )
    out_folder.write_table(path, (*REQUIRED_COLUMNS, "patience", *columns), trace)


def _gpus(job: PastRun, proposal: Proposal) -> float | None:
    """With `gpu_part` or `gpu_memory`, the `gpus` column counts the GPUs that the job shares."""
    return job.gpus_used if job.options.needs.shares_gpus else proposal.gpus(job)


def _write_runs(path: Path, runs: list[PastRun], proposal: Proposal, origin: Millis) -> None:
    rows = (
        (run.job, time_cell(run.start - origin), time_cell(run.end - origin))
        for run in sorted(runs, key=attrgetter("start"))
        if run.start_known and proposal.gpus(run) is not None
    )
    out_folder.write_table(path, ("job", "start", "end"), rows)


def _summary(history: ImportedHistory, jobs: list[PastRun], proposal: Proposal) -> ImportSummary:
    cluster, start = proposal.cluster, jobs[0].submit
    gpus = proposal.capacity
    work = sum((proposal.gpus(job) or 0) * job.work for job in jobs)
    return ImportSummary(
        jobs=len(jobs),
        users=len({job.user for job in jobs}),
        budgets=len(cluster.config.leaves()),
        hosts=len(cluster.hosts),
        gpus=gpus,
        start=seconds(start),
        end=seconds(history.end),
        load=round(work / max(1, gpus * (history.end - start)), 4),
        skipped=history.skipped.most_common(),
        adjusted=history.adjusted.most_common(),
        notes=history.notes,
    )
