"""`sacct`: jobs that have run, by default the caller's since midnight."""

import math
import os
import time

from tenure.schemas.errors import BadInput
from tenure.services.slurm.job_ids import client_for, named_steps, parse_job_ids, references_of
from tenure.services.slurm.listing import as_json
from tenure.services.slurm.listing.accounting import FIELDS, OF_TASKS, SIZES, column, in_units
from tenure.services.slurm.listing.jobs import SlurmJob, parse_states, select_jobs
from tenure.services.slurm.listing.steps import MeasuredJob, SlurmStep
from tenure.services.slurm.listing.tables import print_accounting_table
from tenure.services.slurm.notation import parse_time
from tenure.services.slurm.options import ONE_CLUSTER, FlagParser, Flags, flags, split_flag

OPTIONS = FlagParser(
    "sacct [FLAGS]",
    flags("j/jobs= u/user= uid= a/allusers name= A/account= accounts= r/partition="),
    flags("N/nodelist= s/state="),
    flags("S/starttime= E/endtime= X/allocations array L/allclusters v/verbose"),
    flags("o/format= fields= b/brief l/long e/helpformat n/noheader p/parsable P/parsable2"),
    flags("delimiter= units= noconvert json"),
    ONE_CLUSTER,
    flags("D/duplicates", ignored="it shows each job's last run. `tenure job` shows all"),
    flags("T/truncate", ignored="times are whole"),
    flags("q/qos= g/group= W/wckeys=", refused="jobs cannot be chosen by it", unless="normal"),
    flags("yaml", refused="use --json"),
    lists="jobs format user",
    same="uid=user fields=format accounts=account",
)
FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": (
        "JobID,JobIDRaw,JobName,Partition,MaxRSS,AveRSS,AveCPU,NTasks,AllocCPUS,Elapsed,State,"
        "ExitCode,ReqMem,AllocTRES"
    ),
}
DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
# Tools poll thousands of jobs for these fields, and each job's steps would cost a request.
POLLED_FIELDS = {"JobID", "JobIDRaw", "State", "NodeList"}
MAX_POLLED_WITH_STEPS = 20


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    if others:
        raise BadInput(f"Unknown arguments: {' '.join(others)}. Name jobs with -j.")
    if "helpformat" in given:
        print("\n".join(sorted(FIELDS)))
        return
    usual = [FORMATS[style] for style in FORMATS if style in given]
    asked = ",".join([*usual, *split_flag(given, "format")])
    items = (asked or os.environ.get("SACCT_FORMAT") or DEFAULT_FORMAT).split(",")
    headings, fields = zip(*(column(item) for item in items if item), strict=True)
    titles, entries, ids = [each.title for each in headings], _entries(given), given.get("jobs", "")
    if {"JobID", "JobIDRaw"}.intersection(titles) == {"JobIDRaw"}:
        entries = _with_whole_arrays(entries)
    client, named = client_for(*references_of(parse_job_ids(ids))), named_steps(ids)
    jobs = [MeasuredJob(entry, client) for entry in entries]
    is_polling = len(jobs) > MAX_POLLED_WITH_STEPS and POLLED_FIELDS.issuperset(titles)

    def steps_of(job: MeasuredJob) -> list[SlurmStep]:
        steps = [] if "allocations" in given else job.script_step if is_polling else job.steps
        return [step for step in steps if not named or step.record.step in named]

    def cells(row: MeasuredJob | SlurmStep, has_steps: bool = False) -> list[str]:
        pairs = zip(titles, fields, strict=True)
        texts = [(t, "" if has_steps and t in OF_TASKS else str(f.value(row))) for t, f in pairs]
        unit = given.get("units")
        return [in_units(text, unit) if unit and t in SIZES else text for t, text in texts]

    if "json" in given:
        as_json.print_json("jobs", (as_json.in_accounts(job, steps_of(job)) for job in jobs))
        return
    rows = []
    for job in jobs:
        steps = steps_of(job)
        rows += [*([] if named and steps else [cells(job, bool(steps))]), *map(cells, steps)]
    print_accounting_table(headings, rows, given)


def _entries(given: Flags) -> list[SlurmJob]:
    now, names = time.time(), parse_job_ids(given.get("jobs", ""))
    since = given.get("starttime", "" if names else "today")
    start = parse_time(since, now) if since else 0
    end = parse_time(given["endtime"], now) if given.get("endtime", "now") != "now" else math.inf
    states = parse_states(split_flag(given, "state"))
    if not (names or "user" in given or "allusers" in given):
        given = given | {"me": ""}
    return [
        entry
        for entry in select_jobs(given, names, start, fold="array" not in given)
        if entry.job.submitted <= end
        and (entry.job.ended or now) >= start
        and (not states or entry.accounting_state in states)
    ]


def _with_whole_arrays(entries: list[SlurmJob]) -> list[SlurmJob]:
    """Give an array's first row the array's id, and the state of its least finished task.

    Snakemake reads each task's state from the row with that id, which in Slurm is the last task's.
    """
    least: dict[int | None, SlurmJob] = {}
    for entry in sorted(entries, key=lambda e: (e.job.ended is not None, e.state == "COMPLETED")):
        least.setdefault(entry.job.array, entry)
    return [least[e.job.id].for_its_array() if e.job.id in least else e for e in entries]
