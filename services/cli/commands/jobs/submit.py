"""`tenure submit`: prints the job's id on standard output, and all else on standard error."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.http.job_options import Submission
from tenure.schemas.jobs import JobState
from tenure.services.cli.commands.arguments import add_json, connect
from tenure.services.cli.commands.jobs import submitting
from tenure.services.cli.output.phrases import status_line
from tenure.services.cli.output.terminal import note, print_json


def configure_submit(parser: ArgumentParser) -> None:
    submitting.add_flags(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="submit nothing; say if it would wait"
    )
    add_json(parser, "print the whole job as JSON, in place of its id")


def run_submit(args: Namespace) -> None:
    submission = submitting.submission_from(args)
    if args.dry_run:
        _dry_run(submission, args.json)
        return
    job = submitting.submit(submission)
    if args.json:
        print_json(job)
        return
    print(job.id, flush=True)
    if job.state != JobState.RUNNING:
        note(status_line(job))


def _dry_run(submission: Submission, as_json: bool) -> None:
    from tenure.services.cli.commands.jobs.status import (
        print_why,  # A real submission does without it.
    )

    why = connect().dry_run_prepared(submission)
    if as_json:
        print_json(why)
    else:
        print_why(why)
        note("This was a dry run: nothing was submitted.")
