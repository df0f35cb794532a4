"""`tenure hold`: keeps waiting jobs out of the queue."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_jobs, add_json, connect


def configure(parser: ArgumentParser) -> None:
    parser.epilog = "A held job loses its age, and any start that it was promised."
    add_jobs(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    return for_each(args.jobs, connect().hold, _outcome, args.json)


def _outcome(job: JobView) -> str:
    held = f"array {job.id}'s waiting tasks are" if job.tasks else f"job {job.reference} is"
    return f"{held} held, until `tenure release {job.reference}`"
