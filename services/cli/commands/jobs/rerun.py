"""`tenure rerun`: submits a job again, and prints the new id as `tenure submit` does."""

import os
from argparse import ArgumentParser, Namespace

from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import JobState
from tenure.schemas.options.declarations import RERUNNABLE
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import add_job, add_json, connect
from tenure.services.cli.commands.jobs.job_flags import NOTATION, add_job_flags, given_in
from tenure.services.cli.commands.jobs.submit import advice_on_outage, print_submitted
from tenure.services.cli.output.terminal import note
from tenure.services.client.calls.jobs import has_ended


def configure_rerun(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s ID [FLAGS]"
    parser.epilog = (
        "The new job has the command, environment and options of the old one, except for --key "
        "and --hold. A flag replaces the old value: --time-limit 0 removes the limit, and "
        f"--after-ok '' those dependencies. {NOTATION}"
    )
    add_job(parser, "the id or name of your job or array, or one task such as 12_3")
    for flag, meaning in (
        ("--failed", "only the tasks that failed, under their own indices"),
        ("--cancelled", "only the tasks that were cancelled, or with --failed those too"),
        ("--current-env", "give it this command's environment, in place of the stored one"),
    ):
        parser.add_argument(flag, action="store_true", help=meaning)
    add_job_flags(parser, only=RERUNNABLE)
    add_json(parser, "print the whole job as JSON, in place of its id")


def run_rerun(args: Namespace) -> None:
    client, options = connect(), given_in(args)
    if args.current_env:
        options["environment"] = os.environ
    old = client.job(args.job)
    # Inside an array's first task, the bare id would mean only that task.
    whole = f"{old.id}_*" if old.tasks else old.reference
    with advice_on_outage():
        job = client.rerun(whole, failed=args.failed, cancelled=args.cancelled, **options)
    _note_other_tasks(old, args)
    print_submitted(job.accepted, args.json)


def _note_other_tasks(old: JobView, args: Namespace) -> None:
    if not has_ended(old):
        is_partial = args.failed or args.cancelled
        result = "Tasks that end later are not in the rerun" if is_partial else "Both jobs go on"
        note(f"warning: job {old.reference} is still {old.state}. {result}.")
    cancelled = old.tasks[JobState.CANCELLED] if old.tasks else 0
    if cancelled and args.failed and not args.cancelled:
        left_out = plural(cancelled, "cancelled task")
        note(f"This leaves out {left_out}. See `tenure rerun {old.reference} --cancelled`.")
