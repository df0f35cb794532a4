"""`tenure doctor`: runs the checks in order, and skips those that need one that failed."""

from argparse import ArgumentParser, Namespace

from tenure.services.cli.commands.arguments import add_json
from tenure.services.cli.commands.doctor import cluster, host, storage
from tenure.services.cli.commands.doctor.findings import Findings, Severity
from tenure.services.cli.commands.runtime_flags import add_storage_flags, storage_from
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import print_json


def configure_doctor(parser: ArgumentParser) -> None:
    meaning = "check this machine as a host, even if no agent runs here yet"
    parser.add_argument("--host", action="store_true", help=meaning)
    add_storage_flags(parser)
    add_json(parser)


def run_doctor(args: Namespace) -> int:
    findings = list(_run_checks(args))
    if args.json:
        print_json(findings)
    else:
        rows = ((each.level, each.check, each.message) for each in findings)
        print_table(("STATE", "CHECK", "FINDING"), rows)
    return 1 if any(each.level is Severity.FAULT for each in findings) else 0


def _run_checks(args: Namespace) -> Findings:
    is_reached = yield from cluster.check_api()
    set_up = (yield from cluster.check_cluster()) if is_reached else None
    yield from storage.check_storage(storage_from(args), set_up)
    yield from host.check_host(set_up, even_without_agent=args.host)
