"""`tenure cancel`: one bad id does not spare the other jobs."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobState
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import span
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import note
from tenure.services.client.errors import Denied


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("jobs", type=identifier, nargs="+", metavar="ID")
    add_json(parser)


def run(args: Namespace) -> int:
    client, cancelled = connect(), []
    for job in args.jobs:
        try:
            cancelled.append(client.cancel(job))
        except (BadInput, Denied) as error:
            note(f"error: {error}")
        else:
            if not args.json:
                print(_outcome(cancelled[-1]))
    if args.json:
        print_json(cancelled)
    return int(len(cancelled) < len(args.jobs))


def _outcome(job: JobView) -> str:
    if job.state == JobState.RUNNING:
        return f"job {job.id} was told to stop, and has {span(job.grace)} to do so"
    if job.state in (JobState.SUCCEEDED, JobState.FAILED):
        return f"job {job.id} had already {job.state}"
    return f"job {job.id} is cancelled"
