"""`tenure job`: one job's terms, and a row for each of its runs."""

import shlex
import time
from argparse import ArgumentParser, Namespace

from tenure.schemas.api import JobView, RunView
from tenure.services.cli.flags import add_json, connect, identifier
from tenure.services.cli.phrases import (
    clock,
    deadline,
    elapsed,
    host_and_gpus,
    situation,
    some,
    span,
)
from tenure.services.cli.tables import print_fields, print_json, print_table

MOST_HOSTS_LISTED = 8


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("job", type=identifier, metavar="ID")
    add_json(parser)


def run(args: Namespace) -> None:
    job = connect().job(args.job)
    if args.json:
        print_json(job)
        return
    _print_terms(job)
    if job.runs:
        print()
        print_table((">RUN", "START", ">LASTED", "OUTCOME", "HOSTS AND GPUS"), map(_row, job.runs))


def _print_terms(job: JobView) -> None:
    print_fields(
        ("job", job.id),
        ("name", job.name),
        ("state", job.state),
        ("reason", situation(job)),
        ("exit code", job.exit_code),
        ("user", job.user),
        ("budget", job.budget),
        ("gpus", job.gpus),
        ("min runtime", span(job.min_runtime) if job.min_runtime else "0 (unallocated)"),
        ("protected", _protection(job)),
        ("time limit", job.time_limit and span(job.time_limit)),
        ("grace", span(job.grace)),
        ("requeue", None if job.requeue else "no"),
        ("lease", "yes" if job.lease else None),
        ("priority", job.priority or None),
        ("submitted", clock(job.submitted)),
        ("ended", job.ended and clock(job.ended)),
        ("command", job.command and shlex.join(job.command)),
        ("folder", job.folder),
    )


def _protection(job: JobView) -> str | None:
    if not job.runs or (run := job.runs[-1]).end is not None or run.notice is not None:
        return None
    if run.protected_until <= time.time():
        return "no, so it may be preempted"
    return f"until {deadline(run.protected_until)}"


def _row(run: RunView) -> tuple[object, ...]:
    hosts = [host_and_gpus(host, gpus) for host, gpus in run.hosts.items()]
    outcome = run.outcome or ("running" if run.notice is None else "stopping")
    if run.exit_code is not None:
        outcome = f"{outcome}, exit {run.exit_code}"
    lasted = elapsed((run.end or time.time()) - run.start)
    return run.run, clock(run.start), lasted, outcome, some(hosts, MOST_HOSTS_LISTED)
