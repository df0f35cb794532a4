"""`tenure fetch`: copies a job's results to this machine, or deletes them from the cluster."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from tenure.schemas.errors import BadInput
from tenure.schemas.files import format_bytes
from tenure.schemas.http.files import Fetched
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import add_job, add_json, connect
from tenure.services.cli.output.terminal import note, print_json, print_line, print_notes


def configure_fetch(parser: ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if the job wrote files that were not kept."
    add_job(parser, "a job, a task such as 12_3, or an array, whose tasks each get a folder")
    add = parser.add_argument
    where = parser.add_mutually_exclusive_group(required=True).add_argument
    where("folder", nargs="?", type=Path, metavar="DIR", help="created if it does not exist")
    meaning = "copy nothing, and delete the job's files from the cluster"
    where("--delete", action="store_true", help=meaning)
    meaning = "copy what a job with --snapshot wrote in its folder, in place of its results"
    add("--work", action="store_true", help=meaning)
    add_json(parser)


def run_fetch(args: Namespace) -> int:
    if args.delete:
        return _delete(args)
    fetched = connect().fetch(args.job, args.folder, work=args.work)
    for each in fetched.missing:
        note(f"warning: {each}.")
    if args.json:
        print_json(fetched)
    else:
        _print_fetched(fetched, args)
    return int(bool(fetched.missing))


def _delete(args: Namespace) -> int:
    if args.work:
        raise BadInput("--delete deletes all of a job's files, and not one part. Leave out --work.")
    size = connect().delete_results(args.job)
    if args.json:
        print_json({"size": size})
    else:
        print_line(f"deleted {format_bytes(size)} of job {args.job}'s files")
    return 0


def _print_fetched(fetched: Fetched, args: Namespace) -> None:
    if fetched.files:
        print_line(f"{args.folder}: {plural(fetched.files, 'file')}, {format_bytes(fetched.size)}")
    else:
        where = "the copy of its folder" if args.work else "$TENURE_RESULTS"
        note(f"no files are kept of job {args.job} from {where}.")
    print_notes(f"{each}." for each in fetched.notes)
