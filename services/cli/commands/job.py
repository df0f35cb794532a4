"""`tenure job`: one job's terms, and a row for each of its runs."""

import shlex
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from tenure.schemas.api import JobView, NeedsView, OptionsView, RunView
from tenure.schemas.jobs import JobState
from tenure.schemas.units import first_few, format_seconds, format_size, plural
from tenure.services.cli.flags import add_json, connect, job_id
from tenure.services.cli.phrases import (
    clock,
    deadline,
    elapsed,
    host_and_gpus,
    situation,
    span,
)
from tenure.services.cli.tables import print_fields, print_json, print_table

MOST_LISTED = 8


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("job", type=job_id, metavar="ID")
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
        ("array" if job.tasks else "job", job.reference),
        ("id", None if job.array_index is None else job.id),
        ("tasks", job.indices),
        ("at once", job.array_limit or None),
        ("name", job.name),
        ("state", job.state),
        ("reason", situation(job)),
        ("warning", job.warning),
        ("exit code", job.exit_code),
        ("user", job.user),
        ("budget", job.budget),
        ("pool", ", ".join(job.pools if job.state == JobState.QUEUED else [job.pool])),
        ("gpus", job.gpus),
        ("asked", shlex.join(_needs(job))),
        ("granted", _granted(job.runs[-1]) if job.runs else None),
        ("after", first_few([f"{each.job} ({each.awaited})" for each in job.after], MOST_LISTED)),
        ("min runtime", span(job.min_runtime) if job.min_runtime else "0 (unallocated)"),
        ("protected", _protection(job)),
        ("time limit", job.time_limit and span(job.time_limit)),
        ("grace", span(job.grace)),
        ("requeue", None if job.requeue else "no"),
        ("retries", job.retries or None),
        ("lease", "yes" if job.lease else None),
        ("priority", job.priority or None),
        ("submitted", clock(job.submitted)),
        ("ended", job.ended and clock(job.ended)),
        ("command", job.command and shlex.join(job.command)),
        ("folder", job.folder),
        ("options", job.options and shlex.join(_options(job.options))),
        ("comment", job.comment),
    )


def _needs(job: JobView) -> Iterator[str]:
    needs = job.needs
    if needs == NeedsView():  # The line for its GPUs has said it all.
        return
    yield from _flags(
        gpus=job.gpu_count,
        gpu_part=needs.gpu_part < 1 and f"{needs.gpu_part:g}",
        gpu_memory=needs.gpu_memory_mib and format_size(needs.gpu_memory_mib),
        cpus=needs.cpus and f"{needs.cpus:.10g}",
        memory=needs.memory_mib and format_size(needs.memory_mib),
        hosts=needs.hosts,
        device=needs.devices,
        gpu_model=",".join(needs.gpu_models),
        label=needs.labels,
        within=needs.within,
        host_packing=needs.host_packing,
        gpu_packing=needs.gpu_packing,
    )


def _options(options: OptionsView) -> Iterator[str]:
    return _flags(
        per_gpu=options.per_gpu,
        stop_signal=options.stop_signal != "TERM" and options.stop_signal,
        warn_before=options.warn_before and format_seconds(options.warn_before),
        output=options.output,
        errors=options.errors,
        image=options.image,
        runtime=options.runtime,
        mount=options.mounts,
        webhook=options.webhook,
    )


def _flags(**values: object) -> Iterator[str]:
    """As they would be typed. What is empty is left out."""
    for name, value in values.items():
        for each in filter(None, value if isinstance(value, tuple) else [value]):
            yield f"--{name.replace('_', '-')}"
            yield from [] if each is True else [str(each)]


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
    return f"until {deadline(run.protected_until)}"


def _row(run: RunView) -> tuple[object, ...]:
    hosts = [host_and_gpus(host, gpus) for host, gpus in run.hosts.items()]
    outcome = run.outcome or ("running" if run.notice is None else "stopping")
    if run.exit_code is not None:
        outcome = f"{outcome}, exit {run.exit_code}"
    lasted = elapsed((run.end or time.time()) - run.start)
    return run.run, clock(run.start), lasted, outcome, first_few(hosts, MOST_LISTED)
