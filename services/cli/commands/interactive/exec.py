"""`tenure exec`: runs a command inside one's own running job."""

import os
from argparse import REMAINDER, ArgumentParser, Namespace
from functools import partial

from tenure.schemas.errors import BadInput
from tenure.services.cli.commands.arguments import job_id
from tenure.services.cli.commands.interactive.console import Console, has_terminal, terminal_size
from tenure.services.cli.commands.interactive.forwarding import (
    METAVAR,
    Forwarder,
    add_forwarding,
    ports,
)
from tenure.services.cli.output.phrases import status_line
from tenure.services.cli.output.terminal import note
from tenure.services.client.exec.client import ExecClient


def configure_exec(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s ID [FLAGS] -- COMMAND..."
    parser.add_argument("job", type=job_id, metavar="ID", help="a job, or a task such as 12_3")
    _add_the_rest(parser)


def _add_the_rest(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", help="which of its hosts (default: the first)")
    add("--folder", metavar="DIR", help="where to run (default: the job's folder)")
    add("--no-terminal", action="store_true", help="use pipes, even if this is a terminal")
    add_forwarding(parser)
    add("command", nargs=REMAINDER, metavar="COMMAND", help="what to run (default: bash)")


def run_exec(args: Namespace) -> int:
    # All that follows the id was taken for the command, flags too.
    _add_the_rest(rest := ArgumentParser(prog="tenure exec ID", allow_abbrev=False))
    words = rest.parse_args(args.command, args).command
    command = (words[1:] if words[:1] == ["--"] else words) or ["bash"]
    forwarders = [Forwarder(pair) for pair in args.ports or ()]
    client, job = client_and_job(args.job)
    raw = has_terminal() and not args.no_terminal
    entered = client.enter(
        job,
        command,
        host=args.host,
        variables={"TERM": os.environ.get("TERM")} if raw else {},
        folder=args.folder,
        terminal=terminal_size() if raw else None,
    )
    for forwarder in forwarders:
        forwarder.start(partial(client.connect, job, host=entered.host))
    return Console(entered, raw=raw).run()


# MERGED: `tenure forward`: makes ports of a job's host reachable here, for as long as the job lives.


def configure_forward(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("job", type=job_id, metavar="ID", help="a job, or a task such as 12_3")
    add("ports", type=ports, nargs="+", metavar=METAVAR, help="such as 8888, or 9000:8888")
    add("--host", help="which of its hosts (default: the first of each run)")


def run_forward(args: Namespace) -> None:
    forwarders = [Forwarder(pair) for pair in args.ports]
    client, job = client_and_job(args.job)
    client.signal(job, 0, host=args.host)  # so that a refusal comes now, and not in a browser
    for forwarder in forwarders:
        forwarder.start(partial(client.connect, job, host=args.host))
    note(status_line(client.wait(args.job)))


# MERGED: Finds the one job that an id on the command line means.


def client_and_job(reference: str) -> tuple[ExecClient, int]:
    client = ExecClient.for_job(reference)
    job = client.job(reference)
    if job.tasks:
        raise BadInput(f"{job.id} is an array. Name one of its tasks, as in {job.id}_0.")
    return client, job.id
