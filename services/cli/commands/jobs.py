"""`tenure jobs`: a row for each job, with the short reason for its state."""

import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from tenure.schemas.api import JobSummary
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobState
from tenure.schemas.times import parse_time_past
from tenure.schemas.units import SECOND, plural, seconds
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import situation
from tenure.services.cli.starvation import warn_of_starvation
from tenure.services.cli.tables import print_json, print_table
from tenure.services.cli.terminal import note
from tenure.services.client.client import Client

LONGEST_INDICES = 14
_FILTERS = ("budget", "states", "pool", "name", "host", "array", "since")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-a", "--all", action="store_true", help="include jobs that have ended")
    add_json(parser)
    only = parser.add_argument_group("only some jobs")
    whose = only.add_mutually_exclusive_group()
    whose.add_argument("--mine", action="store_true", help="your own")
    whose.add_argument("--user", metavar="USER", help="this user's")
    add = only.add_argument
    add("--budget", metavar="B", help="those in this budget, or under it")
    add("--state", dest="states", default="", metavar="S,...", help=", ".join(JobState))
    add("--pool", metavar="P", help="those that run in this pool, or wait for it")
    add("--name", metavar="TEXT", help="those of this name, which may hold * and ?")
    add("--host", metavar="HOST", help="those on this host or, with --all, that ever ran there")
    add("--array", type=identifier, metavar="ID", help="this array's tasks, with a row for each")
    add(
        "--since",
        type=_past,
        metavar="TIME",
        help="add those that ended since 14:30, or since 2h ago",
    )


def run(args: Namespace) -> None:
    client = connect()
    user = client.whoami().user if args.mine else args.user
    filters = {name: getattr(args, name) for name in _FILTERS}
    jobs = client.jobs(all=args.all, user=user, fold=not (args.json or args.array), **filters)
    if not jobs:
        _check_names(client, args)
    if args.json:
        print_json(jobs)
    elif jobs:
        print_table((">ID", "NAME", "USER", "BUDGET", ">GPUS", "STATE", "REASON"), map(_row, jobs))
        warn_of_starvation(client)
    elif user or any(filters.values()):
        note("no jobs match." if args.all else "no jobs match. --all includes ended ones.")
    else:
        note("no jobs." if args.all else "no jobs are queued or running. --all lists ended ones.")


def _row(job: JobSummary) -> tuple[object, ...]:
    id, reason = job.reference, situation(job)
    if job.tasks and job.indices:
        id = f"{job.array}_[{_shortened(job.indices)}]"
        reason = f"{plural(sum(job.tasks.values()), 'task')}: {reason}"
    if job.warning:
        reason = f"{reason.rstrip('.')}. {job.warning}"
    return id, job.name or None, job.user, job.budget, job.gpus, job.state, reason


def _shortened(indices: str) -> str:
    spans = indices.split(",")
    return indices if len(indices) <= LONGEST_INDICES else f"{spans[0]},..,{spans[-1]}"


def _check_names(client: Client, args: Namespace) -> None:
    """An empty list must not hide a slip of the keyboard."""
    if args.budget and args.budget not in [each.name for each in client.budgets()]:
        raise BadInput(f"there is no budget {args.budget!r}. `tenure budgets` lists them.")
    if args.host and not args.all and args.host not in [each.name for each in client.hosts()]:
        raise BadInput(f"there is no host {args.host!r}. `tenure hosts` lists them.")
    if args.array is not None and client.job(args.array).tasks is None:
        raise BadInput(f"job {args.array} is not an array. See `tenure job {args.array}`.")


def _past(text: str) -> float:
    try:
        return seconds(parse_time_past(text, round(time.time() * SECOND)))
    except BadInput as error:
        raise ArgumentTypeError(str(error)) from error
