"""`tenure job`, `jobs` and `why`: what a job asked for, how it stands, and why it waits."""

import shlex
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tenure.schemas.errors import BadInput
from tenure.schemas.http.job_options import OptionsView, options_shown
from tenure.schemas.http.jobs import JobSummary, JobView, RoleView, RunView
from tenure.schemas.jobs import JobState, Why
from tenure.schemas.system.git import describe_commit
from tenure.schemas.times import parse_time_past, wall_clock
from tenure.schemas.units import format_seconds, format_size, seconds
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.commands.arguments import (
    add_job,
    add_json,
    argument_type,
    connect,
    reference,
)
from tenure.services.cli.commands.jobs.job_flags import as_flags
from tenure.services.cli.output.cluster import warn_of_starvation
from tenure.services.cli.output.failures import describe_failure
from tenure.services.cli.output.phrases import (
    format_deadline,
    format_elapsed,
    format_time,
    host_and_gpus,
    job_detail,
)
from tenure.services.cli.output.tables import print_fields, print_table
from tenure.services.cli.output.terminal import note, print_json, print_result
from tenure.services.client.client import Client

MAX_LISTED = 8
MAX_INDICES_LENGTH = 14
_FILTERS = ("budget", "states", "pool", "name", "host", "array", "since")


def configure_job(parser: ArgumentParser) -> None:
    add_job(parser, "the id or name of a job or an array, or one task such as 12_3")
    add_json(parser)


def run_job(args: Namespace) -> None:
    client = connect()
    print_result(job := client.job(args.job), args.json, _print_job)
    if not args.json:
        _print_failure(client, job)


def _print_failure(client: Client, job: JobView) -> None:
    if (job.run or job.tasks) and (failure := client.failure(job.reference)):
        print("", *describe_failure(failure), sep="\n")


def _print_job(job: JobView) -> None:
    print_fields(
        ("array" if job.tasks else "job", job.reference),
        ("id", None if job.array_index is None else job.id),
        ("tasks", job.indices),
        ("at once", job.array_limit or None),
        ("name", job.name),
        ("state", job.state),
        ("reason", job_detail(job)),
        ("warning", job.warning),
        ("exit code", job.exit_code),
        ("work lost", format_elapsed(job.work_lost) if job.work_lost else None),
        ("suspended", "yes" if job.suspended else None),
        ("user", job.user),
        ("budget", job.budget),
        ("pool", ", ".join(job.pools if job.state == JobState.QUEUED else [job.pool])),
        ("gpus", job.gpus),
        ("asked", shlex.join(_needs(job))),
        ("granted", _granted(job.runs[-1]) if job.runs and not job.roles else None),
        ("begin", job.begin and format_time(job.begin)),
        ("max failures", job.max_failures or None),
        ("after", first_few([f"{each.job} ({each.awaited})" for each in job.after], MAX_LISTED)),
        ("min runtime", format_seconds(job.min_runtime) if job.min_runtime else "0 (unallocated)"),
        ("protected", _protection(job)),
        ("time limit", job.time_limit and format_seconds(job.time_limit)),
        ("grace", format_seconds(job.grace)),
        ("requeue", None if job.requeue else "no"),
        ("retries", job.retries or None),
        ("lease", "yes" if job.lease else None),
        ("priority", job.priority or None),
        ("submitted", format_time(job.submitted)),
        ("ended", job.ended and format_time(job.ended)),
        ("command", job.command and shlex.join(job.command)),
        ("folder", job.folder),
        ("commit", job.options and describe_commit(job.options.commit)),
        ("snapshot", job.options and job.options.snapshot_id),
        ("options", job.options and shlex.join(_options(job.options))),
        ("comment", job.comment),
        *(
            (f"endpoint {e.name}", f"{e}{'' if e.is_ready else ' (not ready)'}")
            for e in job.endpoints
        ),
    )
    if job.roles:
        print()
        headings = "ROLE", "ASKED", "HOSTS AND GPUS", "COMMAND"
        print_table(headings, (_role_row(job, role) for role in job.roles))
    if job.runs:
        print()
        print_table(
            (">RUN", "START", ">LASTED", "OUTCOME", "HOSTS AND GPUS"), map(_run_row, job.runs)
        )


def _role_row(job: JobView, role: RoleView) -> tuple[object, ...]:
    asked = as_flags(({"gpus": role.gpus} if role.gpus else {}) | options_shown(role.needs))
    hosts = [host_and_gpus(each.host, each.gpus) for each in job.grants if each.role == role.name]
    name = f"{role.name} (leader)" if role.leader else role.name
    command = role.command and shlex.join(role.command)
    return name, shlex.join(asked), first_few(hosts, MAX_LISTED) or None, command


def _needs(job: JobView) -> Iterator[str]:
    """Nothing if it asked only for GPUs, which have a line of their own."""
    needs = options_shown(job.needs)
    return as_flags({"gpus": job.gpu_count} | needs if needs and job.gpu_count else needs)


def _options(options: OptionsView) -> Iterator[str]:
    shown = options_shown(options)
    return as_flags({name: shown[name] for name in shown if name != "folder"})


def _granted(run: RunView) -> str:
    gpus = len(next(iter(run.hosts.values())))
    part = f"{run.gpu_part:g} of " if run.gpu_part < 1 else ""
    amounts = (
        gpus and part + ("each of " if part and gpus > 1 else "") + plural(gpus, "GPU"),
        run.cpus and plural(run.cpus, "CPU"),
        run.memory_mib and f"{format_size(run.memory_mib)} of memory",
    )
    where = f" on each of {len(run.hosts)} hosts" if len(run.hosts) > 1 else ""
    return ", ".join(str(amount) for amount in amounts if amount) + where


def _protection(job: JobView) -> str | None:
    if not job.runs or (run := job.runs[-1]).end is not None or run.notice is not None:
        return None
    if run.protected_until <= time.time():
        return "no, so it may be preempted"
    return f"until {format_deadline(run.protected_until)}"


def _run_row(run: RunView) -> tuple[object, ...]:
    hosts = [host_and_gpus(host, gpus) for host, gpus in run.hosts.items()]
    outcome = run.outcome or ("running" if run.notice is None else "stopping")
    if run.exit_code is not None:
        outcome = f"{outcome}, exit {run.exit_code}"
    remarks = (
        run.restored and "restored",
        outcome,
        run.suspended and "suspended",
        run.work_lost and f"{format_elapsed(run.work_lost)} lost",
    )
    outcome = ", ".join(str(remark) for remark in remarks if remark)
    lasted = format_elapsed((run.end or time.time()) - run.start)
    return run.run, format_time(run.start), lasted, outcome, first_few(hosts, MAX_LISTED)


def configure_jobs(parser: ArgumentParser) -> None:
    parser.add_argument("-a", "--all", action="store_true", help="include jobs that have ended")
    add_json(parser)
    only = parser.add_argument_group("filters")
    whose = only.add_mutually_exclusive_group()
    whose.add_argument("--mine", action="store_true", help="your own jobs")
    whose.add_argument("--user", metavar="USER", help="this user's jobs")
    add = only.add_argument
    add("--budget", metavar="B", help="jobs in this budget or its subtree")
    add("--state", dest="states", default="", metavar="S,...", help=", ".join(JobState))
    add("--pool", metavar="P", help="jobs that run in this pool, or wait for it")
    add("--name", metavar="TEXT", help="jobs with this name; * and ? are wildcards")
    add("--host", metavar="HOST", help="jobs on these hosts or, with --all, that ever ran there")
    add("--array", type=reference, metavar="ID", help="this array's tasks, with a row for each")
    meaning = "also jobs that ended since this time, such as 14:30 or '2h ago'"
    add("--since", type=_time_in_past, metavar="TIME", help=meaning)


def run_jobs(args: Namespace) -> None:
    client = connect()
    user = client.whoami().user if args.mine else args.user
    if args.array is not None:
        if (array := client.job(args.array)).tasks is None:
            raise BadInput(f"job {args.array} is not an array. See `tenure job {array.reference}`.")
        args.array = array.id
    filters = {name: getattr(args, name) for name in _FILTERS}
    jobs = client.jobs(all=args.all, user=user, fold=not (args.json or args.array), **filters)
    if not jobs:
        _check_names(client, args)
    if args.json:
        print_json(jobs)
    elif jobs:
        headings = ">ID", "NAME", "USER", "BUDGET", ">GPUS", "STATE", "REASON"
        print_table(headings, map(_job_row, jobs))
        warn_of_starvation(client)
    elif user or any(filters.values()):
        note("no jobs match." if args.all else "no jobs match. --all includes ended ones.")
    else:
        note("no jobs." if args.all else "no jobs are queued or running. --all lists ended ones.")


def _job_row(job: JobSummary) -> tuple[object, ...]:
    id, reason = job.reference, job_detail(job)
    if job.tasks and job.indices:
        id = f"{job.array}_[{_shortened(job.indices)}]"
        reason = f"{plural(sum(job.tasks.values()), 'task')}: {reason}"
    if job.warning:
        reason = f"{reason.rstrip('.')}. {job.warning}"
    return id, job.name or None, job.user, job.budget, job.gpus, job.state, reason


def _shortened(indices: str) -> str:
    spans = indices.split(",")
    return indices if len(indices) <= MAX_INDICES_LENGTH else f"{spans[0]},..,{spans[-1]}"


def _check_names(client: Client, args: Namespace) -> None:
    """Report a mistyped name, which would otherwise look like an empty list."""
    if args.budget and args.budget not in [each.name for each in client.budgets()]:
        raise BadInput(f"there is no budget {args.budget!r}. `tenure budgets` lists them.")
    if args.host and not args.all and args.host not in [each.name for each in client.hosts()]:
        raise BadInput(f"there is no host {args.host!r}. `tenure hosts` lists them.")


@argument_type
def _time_in_past(text: str) -> float:
    return seconds(parse_time_past(text, wall_clock()))


def configure_why(parser: ArgumentParser) -> None:
    add_job(parser, "the id or name of a job or an array, or one task such as 12_3")
    add_json(parser)


def run_why(args: Namespace) -> None:
    client = connect()
    job = client.job(args.job)
    print_result(client.why(job.reference), args.json, print_why)
    if not args.json:
        _print_failure(client, job)


def print_why(why: Why) -> None:
    print_fields(
        ("reason", why.reason),
        ("place in line", why.place_in_line),
        ("starts by", None if why.start_by is None else format_deadline(why.start_by)),
        *(("sooner", change) for change in why.sooner),
    )
