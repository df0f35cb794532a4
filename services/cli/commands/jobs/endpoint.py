"""`tenure endpoint`: waits until a job listens on a port that it has named, and says where."""

from argparse import ArgumentParser, Namespace

from tenure.services.cli.commands.arguments import add_job, add_json, connect, duration
from tenure.services.cli.commands.jobs.control import EXIT_TIMED_OUT
from tenure.services.cli.output.terminal import note, print_result
from tenure.services.client.errors import WaitTimeout


def configure_endpoint(parser: ArgumentParser) -> None:
    parser.epilog = "It prints ADDRESS:PORT. Ask again after a preemption, since both may change."
    add_job(parser, "a job that was submitted with --endpoint")
    parser.add_argument("name", nargs="?", metavar="NAME", help="if the job has several endpoints")
    meaning = f"give up after this long, and exit with {EXIT_TIMED_OUT}"
    parser.add_argument("--timeout", type=duration, metavar="D", help=meaning)
    add_json(parser)


def run_endpoint(args: Namespace) -> int:
    try:
        print_result(connect().endpoint(args.job, args.name, args.timeout), args.json, print)
    except WaitTimeout as error:
        note(str(error))
        return EXIT_TIMED_OUT
    return 0
