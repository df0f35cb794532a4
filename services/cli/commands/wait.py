"""`tenure wait`: exits 0 if every job succeeded, 1 if one did not, and 124 at the timeout."""

import time
from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView
from tenure.schemas.jobs import JobState
from tenure.services.cli.flags import RESTART_SECONDS, add_jobs, add_json, connect, duration
from tenure.services.cli.phrases import span, status_line
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import note
from tenure.services.client.client import Client
from tenure.services.client.errors import WaitTimeout
from tenure.services.client.job_calls import has_ended

EXIT_TIMED_OUT = 124  # as from timeout(1)


def configure(parser: ArgumentParser) -> None:
    add_jobs(parser)
    parser.add_argument("--timeout", type=duration, metavar="D", help="give up, and exit 124")
    add_json(parser, "print the jobs as JSON at the end")


def run(args: Namespace) -> int:
    deadline = None if args.timeout is None else time.monotonic() + args.timeout
    client = connect()
    client.whoami(patience=RESTART_SECONDS if args.timeout is None else args.timeout)
    # All are looked up first, so that a mistyped id is not found out hours from now.
    jobs = [client.job(job) for job in dict.fromkeys(args.jobs)]
    jobs = [_await_end(client, job, deadline) for job in jobs]
    if args.json:
        print_json(jobs)
    if not all(map(has_ended, jobs)):
        note(f"timed out after {span(args.timeout)}. The jobs go on.")
        return EXIT_TIMED_OUT
    return int(any(job.state != JobState.SUCCEEDED for job in jobs))


def _await_end(client: Client, job: JobView, deadline: float | None) -> JobView:
    if not has_ended(job):
        try:
            job = client.wait(job.reference, deadline and max(0, deadline - time.monotonic()))
        except WaitTimeout:
            job = client.job(job.reference)
    if job.state != JobState.SUCCEEDED:
        note(status_line(job))
    return job
