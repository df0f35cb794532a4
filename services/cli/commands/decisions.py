"""`tenure decisions`: what the scheduler decided, one a line, from the first on."""

import sys
from argparse import ArgumentParser, Namespace

from tenure.schemas import decisions as d
from tenure.schemas.decision_json import as_json
from tenure.schemas.frozen import snake_case
from tenure.services.cli.decision_phrases import clock_at, subject_of
from tenure.services.cli.flags import add_json, connect, job_id
from tenure.services.cli.tables import print_json
from tenure.services.cli.terminal import plain

KIND_WIDTH = 11  # All but the rarest fit.


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="go on as more are made")
    parser.add_argument("--job", type=job_id, metavar="ID", help="only those about this job")
    add_json(parser, "print one JSON object a line")


def run(args: Namespace) -> None:
    client = connect(patient=args.follow)
    job = args.job and client.job(args.job).id
    for published in client.decisions(job=job, follow=args.follow):
        if args.json:
            print_json(as_json(published))
        else:
            print(plain(_line(published)))
        if args.follow:
            sys.stdout.flush()


def _line(published: d.Published) -> str:
    decision = published.decision
    kind, subject = snake_case(type(decision).__name__), subject_of(decision)
    about = ": ".join(filter(None, (subject, decision.reason)))
    return f"{clock_at(published.time)}  {kind:<{KIND_WIDTH}}  {about}"
