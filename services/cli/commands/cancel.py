"""`tenure cancel`: one bad id does not spare the other jobs."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.schemas.jobs import JobState
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import span


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("jobs", type=identifier, nargs="+", metavar="ID")
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.jobs, connect().cancel, _outcome, args.json)


def _outcome(job: JobView) -> str:
    if job.state == JobState.RUNNING:
        return f"job {job.id} was told to stop, and has {span(job.grace)} to do so"
    if job.state in (JobState.SUCCEEDED, JobState.FAILED):
        return f"job {job.id} had already {job.state}"
    return f"job {job.id} is cancelled"
