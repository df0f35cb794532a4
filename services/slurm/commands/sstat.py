"""`sstat`: what running jobs have used so far. Agents measure a whole job, and not each step."""

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.services.slurm.job_ids import client_for, named_steps, parse_job_ids, references_of
from tenure.services.slurm.listing.accounting import FIELDS, column
from tenure.services.slurm.listing.jobs import select_jobs
from tenure.services.slurm.listing.steps import MeasuredJob, SlurmStep
from tenure.services.slurm.listing.tables import print_accounting_table
from tenure.services.slurm.messages import print_error
from tenure.services.slurm.options import FlagParser, flags, split_flag
from tenure.services.slurm.step_records import BATCH, StepRecord

OPTIONS = FlagParser(
    "sstat [FLAGS] -j ID[.STEP],...",
    flags("j/jobs= a/allsteps o/format= fields= e/helpformat n/noheader p/parsable P/parsable2"),
    flags("noconvert v/verbose"),
    flags("i/pidformat", refused="use `tenure exec ID -- ps`"),
    lists="jobs format",
    same="fields=format",
)
DEFAULT_FORMAT = "JobID,MaxRSS,AveRSS,AveCPU,NTasks,NodeList"


def run(words: list[str]) -> int:
    given, others = OPTIONS.read(words)
    if "helpformat" in given:
        print("\n".join(sorted(FIELDS)))
        return 0
    ids = " ".join((given.get("jobs", ""), *others))
    if not (selectors := parse_job_ids(ids)):
        raise BadInput("no job is named. Give one with -j.")
    items = split_flag(given, "format") or DEFAULT_FORMAT.split(",")
    headings, fields = zip(*map(column, items), strict=True)
    client, rows, named = client_for(*references_of(selectors)), [], named_steps(ids)
    for entry in select_jobs({}, selectors, None, fold=False):
        steps = [
            s for s in _running(MeasuredJob(entry, client)) if not named or s.record.step in named
        ]
        rows += steps if named or "allsteps" in given else steps[1:2] or steps
    print_accounting_table(headings, ([f.value(row) for f in fields] for row in rows), given)
    if not rows:
        print_error(f"no steps running for job {ids.strip()}. `sacct` shows those that have ended.")
    return int(not rows)


def _running(job: MeasuredJob) -> list[SlurmStep]:
    """The first is the script, or stands for a job that has none."""
    if job.group or job.job.ended or not job.started:
        return []
    records = [step.record for step in job.steps if step.record.end is None]
    if not records or records[0].step != BATCH:
        whole = StepRecord("extern", "extern", job.nodelist, 1, job.cpus, job.gpus, job.started)
        records.insert(0, whole)
    return [SlurmStep(job, replace(record, use=job.sampled)) for record in records]
