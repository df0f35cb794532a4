"""`tenure requeue`: stops jobs' runs, and queues the jobs again."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_jobs, add_json, connect
from tenure.services.cli.phrases import span, subject


def configure(parser: ArgumentParser) -> None:
    add_jobs(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.jobs, connect().requeue, _outcome, args.json)


def _outcome(job: JobView) -> str:
    return f"{subject(job)} has {span(job.grace)} to stop, and is then queued again"
