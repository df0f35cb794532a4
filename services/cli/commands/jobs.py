"""`tenure jobs`: a row for each job, with the short reason for its state."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.errors import BadInput
from tenure.services.cli.flags import add_json, connect
from tenure.services.cli.phrases import situation
from tenure.services.cli.starvation import warn_of_starvation
from tenure.services.cli.tables import print_json, print_table
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-a", "--all", action="store_true", help="include jobs that have ended")
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--mine", action="store_true", help="only your own")
    whose.add_argument("--user", metavar="USER", help="only this user's")
    parser.add_argument("--budget", metavar="B", help="only those in this budget, or under it")
    add_json(parser)


def run(args: Namespace) -> None:
    client = connect()
    user = client.whoami().user if args.mine else args.user
    jobs = client.jobs(all=args.all, user=user, budget=args.budget)
    if not jobs and args.budget and args.budget not in [each.name for each in client.budgets()]:
        raise BadInput(f"there is no budget {args.budget!r}. `tenure budgets` lists them.")
    if args.json:
        print_json(jobs)
    elif jobs:
        print_table(
            (">ID", "NAME", "USER", "BUDGET", ">GPUS", "STATE", "REASON"),
            ((j.id, j.name or None, j.user, j.budget, j.gpus, j.state, situation(j)) for j in jobs),
        )
        warn_of_starvation(client)
    else:
        note("no jobs." if args.all else "no jobs are queued or running. --all lists ended ones.")
