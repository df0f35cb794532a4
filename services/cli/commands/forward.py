"""`tenure forward`: makes ports of a job's host reachable here, for as long as the job lives."""

from argparse import ArgumentParser, Namespace
from functools import partial

from tenure.services.cli.flags import job_id
from tenure.services.cli.interactive.forwarding import METAVAR, Forwarder, ports
from tenure.services.cli.interactive.target import client_and_job
from tenure.services.cli.phrases import status_line
from tenure.services.cli.terminal import note


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("job", type=job_id, metavar="ID", help="a job, or a task such as 12_3")
    add("ports", type=ports, nargs="+", metavar=METAVAR, help="such as 8888, or 9000:8888")
    add("--host", help="which of its hosts (default: the first of each run)")


def run(args: Namespace) -> None:
    forwarders = [Forwarder(pair) for pair in args.ports]
    client, job = client_and_job(args.job)
    client.signal(job, 0, host=args.host)  # so that a refusal comes now, and not in a browser
    for forwarder in forwarders:
        forwarder.start(partial(client.connect, job, host=args.host))
    note(status_line(client.wait(args.job)))
