"""`sprio`: the places in line of the jobs that are in the queue.

Tenure orders jobs by their budgets' standings, and adds up no factors. So PRIORITY only counts down
from the first in line, and FAIRSHARE is the budget's figure in `sshare`.
"""

from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobState
from tenure.services.client.client import Client
from tenure.services.slurm.job_ids import parse_indices, parse_job_ids
from tenure.services.slurm.listing.budgets import fair_share_factor
from tenure.services.slurm.listing.jobs import SlurmJob, select_jobs
from tenure.services.slurm.listing.tables import Field, TableFormat
from tenure.services.slurm.messages import warn
from tenure.services.slurm.options import ONE_CLUSTER, FlagParser, flags

OPTIONS = FlagParser(
    "sprio [FLAGS]",
    flags("j/jobs= job= u/user= users= p/partition= h/noheader l/long o/format= S/sort="),
    flags("n/norm v/verbose local"),
    ONE_CLUSTER,
    flags("w/weights", refused="no factors are added up. `sshare` shows the budgets' weights"),
    same="job=jobs users=user",
)
FORMAT = "%.15i %9r %.10Y %.10F %.6L"
LONG_FORMAT = "%.15i %9r %.8u %.8o %.10Y %.10F %.11N %.6L"
FIRST_PRIORITY = 1_000_000  # of a job whose start is promised
MAX_JOBS = 500  # Each costs the API a trial placement.


class Row(NamedTuple):
    entry: SlurmJob
    place: int
    fair_share: float


FIELDS: list[Field[Row]] = [
    Field("i", "", "JOBID", lambda r: r.entry.id),
    Field("r", "", "PARTITION", lambda r: r.entry.partition),
    Field("u", "", "USER", lambda r: r.entry.job.user),
    Field("o", "", "ACCOUNT", lambda r: r.entry.job.budget),
    Field("Y", "", "PRIORITY", lambda r: FIRST_PRIORITY - r.place),
    Field("y", "", "PRIORITY", lambda r: f"{1 - r.place / FIRST_PRIORITY:.8f}"),
    Field("F", "", "FAIRSHARE", lambda r: f"{r.fair_share:.6f}"),
    Field("f", "", "FAIRSHARE", lambda r: f"{r.fair_share:.6f}"),
    Field("N", "", "NICE", lambda r: -r.entry.job.priority),
    Field("L", "", "PLACE", lambda r: r.place),
]


def run(words: list[str]) -> None:
    given, others = OPTIONS.read(words)
    form = TableFormat(FIELDS, given, LONG_FORMAT if "long" in given else FORMAT, is_dated=False)
    ids = " ".join((given.get("jobs", ""), *others)).strip()
    found = select_jobs(given, parse_job_ids(ids), None, fold=True)
    waiting = [each for each in found if each.job.state is JobState.QUEUED and not each.group]
    waiting = [each for each in waiting if not (each.job.held or each.job.waits_for)]
    if ids and not waiting:
        raise BadInput(f"Unable to find jobs in the queue matching {ids}. See `tenure why`.")
    if len(waiting) > MAX_JOBS:
        warn(f"only the oldest {MAX_JOBS} of {len(waiting):,} are shown. Choose with -u or -j.")
    client = Client()
    factors = {budget.name: fair_share_factor(budget) for budget in client.budgets()}
    rows = [Row(x, _place(client, x), factors.get(x.job.budget, 0)) for x in waiting[:MAX_JOBS]]
    form.print(rows, default_order="r,L")


def _place(client: Client, entry: SlurmJob) -> int:
    """0 for a job whose start is promised, which is past the line."""
    job = entry.job
    if job.start_by:
        return 0
    first = f"{job.array}_{parse_indices(job.indices)[0]}" if job.indices else job.reference
    return client.why(first).place_in_line or 0
