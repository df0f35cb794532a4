"""`tenure resume`: lets jobs run again that were held for leaving hosts sick."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import status_line
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("jobs", type=identifier, nargs="+", metavar="ID")
    add_json(parser)


def run(args: Namespace) -> int:
    client = connect()

    def resume(id: int) -> JobView:
        if not client.job(id).held:
            note(f"job {id} is not held, so nothing changes.")
        return client.resume(id)

    return for_each(args.jobs, resume, status_line, args.json)
