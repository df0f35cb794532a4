"""`tenure decisions`: the scheduler's decisions, one on each line, oldest first."""

import sys
from argparse import ArgumentParser, Namespace

from tenure.schemas import decisions as d
from tenure.schemas.decision_json import as_json
from tenure.schemas.frozen import snake_case
from tenure.schemas.wording import printable
from tenure.services.cli.commands.arguments import add_json, connect, job_id
from tenure.services.cli.output.decisions import decision_subject, format_millis
from tenure.services.cli.output.terminal import print_json

KIND_WIDTH = 11  # All but the rarest kinds of decision fit in this.


def configure_decisions(parser: ArgumentParser) -> None:
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing new ones")
    parser.add_argument("--job", type=job_id, metavar="ID", help="only those about this job")
    parser.add_argument("--since", metavar="TIME", help="start at 2026-03-01T14:30, or 2h ago")
    meaning = "only these types, such as place,preempt; may be repeated"
    parser.add_argument("--type", action="append", metavar="TYPE", help=meaning)
    add_json(parser, "print one JSON object a line")


def run_decisions(args: Namespace) -> None:
    client = connect(patient=args.follow)
    job = args.job and client.job(args.job).id
    found = client.decisions(job=job, follow=args.follow, since=args.since, types=args.type or ())
    for published in found:
        if args.json:
            print_json(as_json(published))
        else:
            print(printable(_line(published)))
        if args.follow:
            sys.stdout.flush()


def _line(published: d.Published) -> str:
    decision = published.decision
    kind, subject = snake_case(type(decision).__name__), decision_subject(decision)
    about = ": ".join(filter(None, (subject, decision.reason)))
    return f"{format_millis(published.time)}  {kind:<{KIND_WIDTH}}  {about}"
