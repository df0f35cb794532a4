"""`tenure change`: new terms for jobs that wait, and what they cost."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import Changed, Terms
from tenure.schemas.errors import BadInput
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_jobs, add_json, connect
from tenure.services.cli.job_flags import NOTATION, add_job_flags, given_in
from tenure.services.cli.phrases import subject


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s ID... FLAGS"
    parser.epilog = (
        "To ask for more, or for another budget, costs a job its age and any promised start. "
        f"--time-limit 0 removes the limit, and --label '' the labels. {NOTATION}"
    )
    add_jobs(parser)
    add_job_flags(parser, only=Terms.__struct_fields__)
    add_json(parser)


def run(args: Namespace) -> int:
    if not (terms := given_in(args)):
        raise BadInput("there is nothing to change. Give a flag, as in --time-limit 2h.")
    client = connect()
    return for_each(args.jobs, lambda id: client.change(id, **terms), _outcome, args.json)


def _outcome(changed: Changed) -> str:
    costs = {"its age in the queue": changed.lost_age, "its promised start": changed.lost_promise}
    lost = " and ".join(cost for cost, is_lost in costs.items() if is_lost)
    cost = f"has lost {lost}" if lost else "keeps its age"
    return f"{subject(changed.job)} is changed, and {cost}"
