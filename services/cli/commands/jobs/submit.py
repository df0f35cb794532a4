"""`tenure submit`: prints the job's id on standard output, and all else on standard error.

`tenure run` and `tenure shell` submit their jobs, with the same warnings, through this module.
"""

import os
import shlex
import shutil
import warnings
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.job_options import Submission
from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.output import is_one_file
from tenure.schemas.jobs import JobState
from tenure.schemas.notation import is_job_name
from tenure.schemas.units import format_seconds
from tenure.services.cli.commands.arguments import add_json, connect
from tenure.services.cli.commands.jobs.job_flags import NOTATION, add_job_flags, given_in
from tenure.services.cli.output.phrases import status_line
from tenure.services.cli.output.terminal import note, print_json, print_result
from tenure.services.client.calls.jobs import JobClient
from tenure.services.client.errors import Unconfirmed
from tenure.services.client.submission import prepare

_OFTEN_MISPLACED = (
    "--gpus",
    "--budget",
    "--dry-run",
    "--min-runtime",
    "--time-limit",
    "--grace",
    "--snapshot",
)


def configure_submit(parser: ArgumentParser) -> None:
    add_submission_flags(parser)
    meaning = "submit nothing, and say whether the job would wait"
    parser.add_argument("--dry-run", action="store_true", help=meaning)
    add_json(parser, "print the whole job as JSON, in place of its id")


def run_submit(args: Namespace) -> None:
    submission = submission_from(args)
    if args.dry_run:
        _dry_run(submission, args.json)
        return
    print_submitted(submit_job(submission), args.json)


def print_submitted(job: JobView, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    print(job.id, flush=True)
    if job.state != JobState.RUNNING:
        note(status_line(job))


def _dry_run(submission: Submission, as_json: bool) -> None:
    from tenure.services.cli.commands.jobs.status import print_why  # Submitting does not need it.

    print_result(connect().dry_run_prepared(submission), as_json, print_why)
    if not as_json:
        note("This was a dry run: nothing was submitted.")


def add_submission_flags(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] -- COMMAND..."
    parser.epilog = NOTATION
    add = parser.add_argument
    meaning = "read flags and a command from this TOML file; flags given here override it"
    add("--file", type=Path, metavar="FILE", help=meaning)
    add("command", nargs=REMAINDER, metavar="COMMAND", help="the program and its arguments")
    add_job_flags(parser)


def submission_from(args: Namespace) -> Submission:
    given = _laid_over_file(given_in(args), args.file) if args.file else given_in(args)
    if command := args.command[1:] if args.command[:1] == ["--"] else args.command:
        given["command"] = command
    if not (given.get("command") or given.get("roles")):
        where = f"in {args.file} as `command`, or last" if args.file else "last"
        raise BadInput(f"there is no command to run. Put it {where}: --gpus 1 -- python train.py")
    with warnings.catch_warnings(record=True, action="always") as caught:
        submission = prepare(**given)
    unsent = (each.message for each in caught or ())
    missing = _missing_folder_or_program(submission)
    for warning in (*unsent, *missing, *_misplaced_flags(args.command)):
        note(f"warning: {warning}")
    return submission


@contextmanager
def advice_on_outage() -> Iterator[None]:
    try:
        yield
    except Unconfirmed as error:
        retry = f"To retry with no risk of two jobs, use --key={shlex.quote(error.key)}"
        raise Unavailable(f"{error.cause} {retry}") from error


def submit_job(submission: Submission) -> JobView:
    with advice_on_outage():
        job = JobClient(on_outage=note).submit_prepared(submission).accepted
    _warn_if_min_runtime_cut(submission, job)
    _warn_of_file_per_host(submission, job)
    if job.name and not is_job_name(job.name):
        note(f"warning: the name {job.name} looks like an id, so commands will take it for one.")
    return job


def _warn_if_min_runtime_cut(submission: Submission, job: JobView) -> None:
    if submission.min_runtime is not None and job.min_runtime < submission.min_runtime:
        note(
            f"warning: the minimum runtime was cut from {format_seconds(submission.min_runtime)} "
            f"to the time limit, {format_seconds(job.min_runtime)}."
        )


def _warn_of_file_per_host(submission: Submission, job: JobView) -> None:
    """A queued job that names only its GPUs may turn out to be a gang, and gets no warning."""
    is_gang = (not job.tasks and len(job.hosts) > 1) or (submission.hosts or 0) > 1
    for pattern in dict.fromkeys((submission.output, submission.errors)):
        if is_gang and is_one_file(pattern, unless="Nn"):
            note(
                f"warning: only the first host writes to {pattern}, and the others to "
                f"{pattern}.%N: on NFS, hosts that add to one file lose lines."
            )


def _missing_folder_or_program(submission: Submission) -> Iterator[str]:
    """These are only warnings, since the hosts may have what this machine lacks."""
    folder, roles = submission.folder, (submission.roles or {}).values()
    unless = "The job will fail unless its host has it."
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises without permission)
        if not submission.snapshot:  # That fails, and says why.
            yield f"there is no folder {folder!r} here. {unless}"
        return
    commands = () if submission.image else (submission.command, *(role.command for role in roles))
    for program in dict.fromkeys(argv[0] for argv in commands if argv):
        is_sought_here = "/" in program or not submission.clean_env
        if is_sought_here and not shutil.which(
            Path(folder, program) if "/" in program else program
        ):
            shell = " For a line of shell, write -- sh -c 'LINE'." if " " in program else ""
            yield f"there is no program {program!r} that can be run here. {unless}{shell}"


def _misplaced_flags(words: list[str]) -> Iterator[str]:
    """There is no warning after `--`, since the program may have a --gpus of its own."""
    for word in words if words[:1] != ["--"] else ():
        if (flag := word.partition("=")[0]) in _OFTEN_MISPLACED:
            yield f"{flag} goes to {words[0]!r}, as it comes after it. Put Tenure's flags first."


def _laid_over_file(flags: dict[str, Any], path: Path) -> dict[str, Any]:
    """Reading TOML is imported here, so that a plain `tenure submit` starts sooner."""
    from tenure.services.cli.commands.jobs.job_file import read_job_file

    written = read_job_file(path)
    given = written | flags | {"env": [*written.get("env", ()), *flags.get("env", ())]}
    inherited = {} if given.get("clean_env") else dict(os.environ)
    return given | {"environment": inherited | written.get("environment", {})}
