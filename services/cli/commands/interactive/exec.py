"""`tenure exec` runs a command inside your running job. `tenure forward` forwards ports to it."""

import os
from argparse import REMAINDER, ArgumentParser, Namespace
from functools import partial

from tenure.schemas.errors import BadInput
from tenure.services.cli.commands.arguments import add_job
from tenure.services.cli.commands.interactive.console import Console, has_terminal
from tenure.services.cli.commands.interactive.forwarding import (
    METAVAR,
    Forwarder,
    add_forwarding,
    ports,
)
from tenure.services.cli.output.phrases import status_line
from tenure.services.cli.output.terminal import note
from tenure.services.client.exec.terminal import terminal_size
from tenure.services.client.exec_client import ExecClient


def configure_exec(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s ID [FLAGS] -- COMMAND..."
    add_job(parser)
    _add_flags_and_command(parser)


def _add_flags_and_command(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", help="one of its hosts or roles (default: its first host)")
    add("--folder", metavar="DIR", help="where to run (default: the job's folder)")
    add("--no-terminal", action="store_true", help="use pipes, even if this is a terminal")
    add_forwarding(parser)
    add("command", nargs=REMAINDER, metavar="COMMAND", help="what to run (default: bash)")


def run_exec(args: Namespace) -> int:
    # argparse put everything after the id in `command`, flags included, so that is parsed again.
    _add_flags_and_command(parser := ArgumentParser(prog="tenure exec ID", allow_abbrev=False))
    words = parser.parse_args(args.command, args).command
    command = (words[1:] if words[:1] == ["--"] else words) or ["bash"]
    forwarders = [Forwarder(pair) for pair in args.ports or ()]
    client, job = _client_and_job(args.job)
    raw = has_terminal() and not args.no_terminal
    process = client.enter(
        job,
        command,
        host=args.host,
        variables={"TERM": os.environ.get("TERM")} if raw else {},
        folder=args.folder,
        terminal=terminal_size() if raw else None,
    )
    for forwarder in forwarders:
        forwarder.start(partial(client.connect, job, host=process.host))
    return Console(process, raw=raw).run()


def configure_forward(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_job(parser)
    add("ports", type=ports, nargs="+", metavar=METAVAR, help="such as 8888, or 9000:8888")
    add("--host", help="one of its hosts or roles (default: each run's first host)")


def run_forward(args: Namespace) -> None:
    forwarders = [Forwarder(pair) for pair in args.ports]
    client, job = _client_and_job(args.job)
    # Signal 0 only tests access, so that a refusal is reported now and not in a browser.
    client.signal(job, 0, host=args.host)
    for forwarder in forwarders:
        forwarder.start(partial(client.connect, job, host=args.host))
    note(status_line(client.wait(job)))


def _client_and_job(reference: str) -> tuple[ExecClient, str]:
    client = ExecClient.for_job(reference)
    job = client.job(reference)
    if job.tasks:
        raise BadInput(f"{job.id} is an array. Name one of its tasks, as in {job.id}_0.")
    return client, job.reference
