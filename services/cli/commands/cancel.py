"""`tenure cancel`: one bad id does not spare the other jobs."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.schemas.jobs import JobState
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_jobs, add_json, connect
from tenure.services.cli.phrases import span, subject


def configure(parser: ArgumentParser) -> None:
    add_jobs(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.jobs, connect().cancel, _outcome, args.json)


def _outcome(job: JobView) -> str:
    if job.state == JobState.RUNNING:
        return f"{subject(job)} was told to stop, and has {span(job.grace)} to do so"
    if job.tasks and job.tasks[JobState.CANCELLED]:
        return f"{subject(job)} has ended: {job.reason}"
    if job.state in (JobState.SUCCEEDED, JobState.FAILED):
        return f"{subject(job)} had already {job.state}"
    return f"{subject(job)} is cancelled"
