"""Reads Slurm's accounting into a history: which rows are runs, with what times and GPUs."""

import math
import re
from collections import Counter
from itertools import accumulate
from pathlib import Path

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.limits import MAX_GPUS_PER_HOST
from tenure.schemas.units import DAY, MINUTE, NEVER, SECOND, Millis
from tenure.schemas.wording import plural
from tenure.services.importer.dates import AmbiguousDate, DateReader
from tenure.services.importer.history import (
    NEVER_STARTED,
    NO_WORK,
    STILL_RUNNING,
    ImportedHistory,
    PastRun,
    UnreadableRow,
    clean_name,
    clean_path,
)
from tenure.services.importer.options import ImportOptions
from tenure.services.importer.sacct_cells import CUT, cut_short, job_id, parse_duration, resources
from tenure.services.importer.sacct_names import notes_on_names
from tenure.services.importer.sacct_rows import SacctDump, SacctRow
from tenure.services.importer.sacct_text import HOW_TO_DUMP, SacctText

BUDGET_FIELDS = ("account", "group", "partition", "qos", "wckey", "user")
NEEDED_COLUMNS = (  # A dump must have one column from each line.
    ("JobID", "JobIDRaw"),
    ("Submit",),
    ("Start",),
    ("End", "Elapsed", "ElapsedRaw"),
    ("AllocTRES", "ReqTRES", "AllocGRES", "ReqGRES", "AllocCPUS", "NCPUS", "ReqCPUS"),
)
EXACT_DECIMALS = 5  # With this many, a serial date is right to the second.
# The proposed host is big enough for this much of the work, so one odd host does not size them all.
WORK_THAT_FITS_A_HOST = 0.95

STEP = "a step of a job, not a job"
NOT_A_ROW = "a prompt, a rule or a total, not a job"
NO_GPU = "used no GPU"
OTHER_PARTITION = "ran in another partition"

# An array's waiting tasks share one row. Their list may be long, or cut short with dots.
_JOB_NAME = re.compile(r"\w[\w+:-]{0,200}(?:\[[0-9,:%.+-]*\]?)?")
_PART_OF_A_DAY = re.compile(r"0(?:[.,][0-9]+)?|[1-9](?:[.,][0-9]+)?[eE]-0?[1-9]")


def read_sacct(path: Path, options: ImportOptions) -> ImportedHistory:
    dump = SacctDump(path, options.columns)
    budget_fields = _check_columns(dump.table, options)
    reader, cells = _SacctReader(path, options, budget_fields), list[str]()
    for line, cells in dump:
        try:
            if dump.is_total(cells):
                reader.history.skipped.add(NOT_A_ROW, f"line {line}")
            else:
                reader.add_row(dump.parse(cells), line)
        except UnreadableRow as fault:
            if dump.is_terminal_text(cells):
                reader.history.skipped.add(NOT_A_ROW, f"line {line}")
            else:
                reader.history.skip_unreadable(line, fault)
        except AmbiguousDate as date:
            raise BadInput(
                f"{path}, line {line}: the date {date} may start with its day or its month, "
                "and no other date tells which. Add --dates dmy or --dates mdy."
            ) from None
    history = reader.finish()
    history.check_mostly_readable(path, HOW_TO_DUMP)
    history.notes += notes_on_names(history.runs, dump.table.places, budget_fields)
    if not dump.is_terminal_text(cells) and (cut := dump.table.find_cut(cells)):
        history.notes.append(cut)
    return history


def _check_columns(table: SacctText, options: ImportOptions) -> list[str]:
    """Refuse a dump that lacks a column, and give the columns that name a budget."""
    present = [name for name in BUDGET_FIELDS if name in table.places]
    fields = options.budget_fields(BUDGET_FIELDS) if options.budget_by else present[:1]
    needed = [*NEEDED_COLUMNS, *((name.title(),) for name in fields)]
    needed += [("Partition",)] * bool(options.partitions) + [("Eligible",)] * options.eligible
    if missing := [each[0] for each in needed if not any(n.lower() in table.places for n in each)]:
        if options.columns.in_order:
            raise BadInput(f"--columns lacks {', '.join(missing)}. {HOW_TO_DUMP}")
        raise table.fault(
            f"the header lacks {', '.join(missing)}. If it has another name, add --columns "
            f"{missing[0]}=YOURS. {HOW_TO_DUMP}"
        )
    return fields or ["account"]


class _RunGroup:
    """Either the runs with GPUs or those without. It infers the size of a host from their work."""

    def __init__(self) -> None:
        self.runs: list[PastRun] = []
        self.first_line = 0
        self._work_by_size = Counter[int]()

    def add(self, run: PastRun, hosts: int, line: int) -> None:
        self.runs.append(run)
        self.first_line = self.first_line or line
        if hosts:
            self._work_by_size[math.ceil(run.gpus / hosts)] += int(run.gpus) * run.work

    def host_size(self) -> int | None:
        if not (sizes := sorted(self._work_by_size)):
            return None
        enough = WORK_THAT_FITS_A_HOST * self._work_by_size.total()
        covered = accumulate(self._work_by_size[size] for size in sizes)
        size = next(size for size, work in zip(sizes, covered, strict=True) if work >= enough)
        # If some jobs had 4 or 8 GPUs on a host, many jobs of 3 do not mean that hosts have 3.
        power_of_two = 1 << (size - 1).bit_length()
        return min(power_of_two if power_of_two <= sizes[-1] else size, MAX_GPUS_PER_HOST)


class _SacctReader:
    def __init__(self, path: Path, options: ImportOptions, budget_fields: list[str]) -> None:
        self.history = ImportedHistory()
        self._path, self._options = path, options
        self._dates = DateReader(path, options.dates)
        self._budget_indices = [SacctRow._fields.index(name) for name in budget_fields]
        self._on_gpus, self._on_cpus = _RunGroup(), _RunGroup()

    def add_row(self, row: SacctRow, line: int) -> None:
        if reason := self._reason_to_skip(row) or self._add_run(row, line):
            self.history.skipped.add(reason, f"line {line}")

    def finish(self) -> ImportedHistory:
        history, group = self.history, self._on_gpus if self._on_gpus.runs else self._on_cpus
        if group is self._on_cpus:
            history.notes.append(
                "No job shows a GPU, so each CPU stands for one. If there are GPUs, see that the "
                "dump has AllocTRES, and that slurm.conf has AccountingStorageTRES=gres/gpu."
            )
        elif others := len(self._on_cpus.runs):
            history.skipped.add(NO_GPU, f"line {self._on_cpus.first_line}", others)
        self._check_serial_dates()
        history.runs = [self._cut_off(run) if run.end == NEVER else run for run in group.runs]
        history.host_gpus = group.host_size()
        return history

    def _check_serial_dates(self) -> None:
        if (decimals := self._dates.serial_decimals) == 0:
            raise BadInput(
                f"{self._path} has a spreadsheet's serial dates with no time of day. "
                f"Save it with {EXACT_DECIMALS} decimals or more."
            )
        if decimals and decimals < EXACT_DECIMALS:
            self.history.notes.append(
                f"The times are a spreadsheet's serial dates with {plural(decimals, 'decimal')}, "
                f"so each may be off by {DAY / SECOND / 10**decimals / 2:,.0f} seconds."
            )

    def _cut_off(self, run: PastRun) -> PastRun:
        """End a run that was still going when the dump was made."""
        self.history.adjusted.add(STILL_RUNNING, f"job {run.job}")
        work = run.work or self.history.end - run.start
        return replace(run, end=run.start + work, work=work)

    def _reason_to_skip(self, row: SacctRow) -> str | None:
        job = job_id(row)
        if "." in job.partition("[")[0]:
            return STEP
        if not _JOB_NAME.fullmatch(job):
            raise UnreadableRow(f"JobID is {job[:40]!r}, which is not an id such as 12 or 12_3")
        if self._options.partitions and row.partition not in self._options.partitions:
            return OTHER_PARTITION
        return None

    def _add_run(self, row: SacctRow, line: int) -> str | None:
        """Add the row's run, or give the reason why it has none."""
        submit, start = self._submit(row), self._dates.read("Start", row.start)
        self.history.end = max(self.history.end, submit)
        if start is None:
            return NEVER_STARTED
        end, work = self._end_and_work(row, start)
        if not work and end != NEVER:
            return NO_WORK
        self.history.end = max(self.history.end, start + work if end == NEVER else end)
        gpus, cpus, hosts = resources(row)
        if not gpus and not cpus:
            return NO_GPU
        if (job := job_id(row)).endswith(CUT):  # Several jobs may look like one.
            raise cut_short("JobID", job)
        time_limit = self._duration("Timelimit", row.timelimit, row.timelimitraw, MINUTE)
        run = PastRun(
            job=job,
            submit=min(submit, start),
            start=start,
            end=end,
            work=work,
            gpus=gpus or cpus,
            budget=clean_path(*[row[index] for index in self._budget_indices]),
            user=clean_name(row.user),
            min_runtime=time_limit or None,
        )
        (self._on_gpus if gpus else self._on_cpus).add(run, hosts, line)
        return None

    def _submit(self, row: SacctRow) -> Millis:
        if (submit := self._dates.read("Submit", row.submit)) is None:
            raise UnreadableRow(f"Submit is {row.submit!r}, but every job has a submit time")
        eligible = self._dates.read("Eligible", row.eligible) if self._options.eligible else None
        return max(submit, eligible or submit)

    def _end_and_work(self, row: SacctRow, start: Millis) -> tuple[Millis, Millis]:
        """Elapsed overrides the times, since it is right across a suspension or a clock change."""
        end = self._dates.read("End", row.end)
        work = self._duration("Elapsed", row.elapsed, row.elapsedraw, SECOND)
        if end is None:
            return NEVER if row.end or work is None else start + work, work or 0
        if work is None and end < start:
            raise UnreadableRow("End is before Start")
        work = end - start if work is None else work
        return max(end, start + work), work

    def _duration(self, column: str, cell: str, raw: str, raw_unit: Millis) -> Millis | None:
        """A spreadsheet that saves serial dates also saves `06:00:00` as 0.25."""
        if self._dates.serial_decimals is not None and not raw and _PART_OF_A_DAY.fullmatch(cell):
            return round(float(cell.replace(",", ".")) * DAY / SECOND) * SECOND
        return parse_duration(column, cell, raw, raw_unit)
