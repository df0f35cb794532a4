"""What `submit` and `run` share: a job's flags, and what its owner is told on submitting."""

import os
import shlex
import shutil
import warnings
from argparse import REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from pathlib import Path

from tenure.schemas.api import JobView, Submission
from tenure.schemas.errors import BadInput, Unavailable
from tenure.services.cli.flags import duration
from tenure.services.cli.phrases import span
from tenure.services.cli.terminal import note
from tenure.services.client.client import Client, Job
from tenure.services.client.errors import Unconfirmed
from tenure.services.client.submission import prepare

_DURATIONS = {
    "--min-runtime": "how long each run is safe from preemption; 0 is free and never safe",
    "--time-limit": "stop a run after this long, and fail the job",
    "--grace": "the time from the stop signal to the kill, if less than the cluster's",
}


def add_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] -- COMMAND..."
    parser.epilog = "A duration D is seconds, or 90s, 15m, 8h, 7d, 1h30m."
    add = parser.add_argument
    add("--gpus", type=_count, default=0, metavar="N", help="GPUs in all (default: 0)")
    add("--budget", metavar="B", help="the budget to charge (default: your first)")
    for flag, meaning in _DURATIONS.items():
        add(flag, type=duration, metavar="D", help=meaning)
    add("--no-requeue", action="store_true", help="cancel the job if it is preempted")
    add("--lease", action="store_true", help="never run twice at once: stop if its host is cut off")
    add("--priority", type=int, default=0, metavar="N", help="higher goes first among your own")
    add("--name", default="", metavar="TEXT", help="what lists call it")
    add("--key", metavar="TEXT", help="the same key and request again give the same job")
    add("--folder", default=".", metavar="DIR", help="where it runs (default: here)")
    add("command", nargs=REMAINDER, metavar="COMMAND", help="the program and its arguments")


def submission_from(args: Namespace) -> Submission:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise BadInput("there is no command to run. Put it last: --gpus 1 -- python train.py")
    with warnings.catch_warnings(record=True, action="always") as caught:
        submission = prepare(
            command,
            gpus=args.gpus,
            budget=args.budget,
            min_runtime=args.min_runtime,
            time_limit=args.time_limit,
            grace=args.grace,
            requeue=not args.no_requeue,
            lease=args.lease,
            priority=args.priority,
            name=args.name,
            key=args.key,
            folder=args.folder,
        )
    unsent = (each.message for each in caught or ())
    for warning in (*unsent, *_missing_here(submission), *_misplaced_flags(args.command)):
        note(f"warning: {warning}")
    return submission


def submit(client: Client, submission: Submission) -> Job:
    try:
        job = client.submit_prepared(submission)
    except Unconfirmed as error:
        retry = f"To retry with no risk of two jobs, use --key={shlex.quote(error.key)}"
        raise Unavailable(f"{error.cause} {retry}") from error
    _warn_if_cut(submission, job.accepted)
    return job


def _warn_if_cut(submission: Submission, job: JobView) -> None:
    if submission.min_runtime is not None and job.min_runtime < submission.min_runtime:
        note(
            f"warning: the minimum runtime was cut from {span(submission.min_runtime)} "
            f"to the time limit, {span(job.min_runtime)}."
        )


def _missing_here(submission: Submission) -> Iterator[str]:
    """Only a warning: the hosts may have what this machine lacks."""
    folder, program = submission.folder, submission.command[0]
    unless = "The job will fail unless its host has it."
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's raises where it may not look)
        yield f"there is no folder {folder!r} here. {unless}"
    elif not shutil.which(Path(folder, program) if "/" in program else program):
        shell = " For a line of shell, write -- sh -c 'LINE'." if " " in program else ""
        yield f"there is no program {program!r} that can be run here. {unless}{shell}"


def _misplaced_flags(words: list[str]) -> Iterator[str]:
    """After `--` nothing is in doubt: a trainer may have a --gpus of its own."""
    for word in words if words[0] != "--" else ():
        if (flag := word.partition("=")[0]) in ("--gpus", "--budget", "--dry-run", *_DURATIONS):
            yield f"{flag} goes to {words[0]!r}, as it comes after it. Put Tenure's flags first."


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ArgumentTypeError(f"{text!r} is not a number of GPUs. Use a whole number from 0 up.")
    return int(text)
