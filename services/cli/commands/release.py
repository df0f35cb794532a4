"""`tenure release`: lets held jobs run again."""

from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.services.cli.each import for_each
from tenure.services.cli.flags import add_jobs, add_json, connect
from tenure.services.cli.phrases import status_line
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    add_jobs(parser)
    add_json(parser)


def run(args: Namespace) -> int:
    client = connect()

    def release(id: str) -> JobView:
        job = client.job(id)
        if not (job.held or job.tasks):
            note(f"job {id} is not held, so nothing changes.")
        return client.release(id)

    return for_each(args.jobs, release, status_line, args.json)
