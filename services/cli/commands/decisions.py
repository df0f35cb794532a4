"""`tenure decisions`: what the scheduler decided, one a line, from the first on."""

import sys
from argparse import ArgumentParser, Namespace

from tenure.schemas.decision_json import as_json
from tenure.schemas.decisions import (
    AboutHost,
    CallPerson,
    Decision,
    EndCall,
    Place,
    Published,
    Reserve,
    host_of,
)
from tenure.schemas.frozen import snake_case
from tenure.schemas.units import seconds
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import clock, some
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import plain

KIND_WIDTH = 11  # All but the rarest fit.


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="go on as more are made")
    parser.add_argument("--job", type=identifier, metavar="ID", help="only those about this job")
    add_json(parser, "print one JSON object a line")


def run(args: Namespace) -> None:
    client = connect(patient=args.follow)
    for published in client.decisions(job=args.job, follow=args.follow):
        if args.json:
            print_json(as_json(published))
        else:
            print(plain(_line(published)))
        if args.follow:
            sys.stdout.flush()


def _line(published: Published) -> str:
    decision = published.decision
    kind, subject = snake_case(type(decision).__name__), _subject(decision)
    about = f"{subject}: " if subject else ""
    return f"{clock(seconds(published.time))}  {kind:<{KIND_WIDTH}}  {about}{decision.reason}"


def _subject(decision: Decision) -> str:
    if isinstance(decision, Place | Reserve):
        return f"job {decision.job} on {some([member.host for member in decision.members])}"
    if isinstance(decision, AboutHost):
        return host_of(decision)
    if isinstance(decision, CallPerson | EndCall):
        return f"call {decision.number}"
    job = getattr(decision, "job", None)
    return "" if job is None else f"job {job}"
