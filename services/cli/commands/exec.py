"""`tenure exec`: runs a command inside one's own running job."""

import os
from argparse import REMAINDER, ArgumentParser, Namespace
from functools import partial

from tenure.services.cli.flags import job_id
from tenure.services.cli.interactive.console import Console, has_terminal, terminal_size
from tenure.services.cli.interactive.forwarding import Forwarder, add_forwarding
from tenure.services.cli.interactive.target import client_and_job


def configure(parser: ArgumentParser) -> None:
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


def run(args: Namespace) -> int:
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
