"""`tenure audit at` and `tenure audit job`: the past, as the journal records it."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import Any

import msgspec

from tenure.schemas import events as e
from tenure.schemas.decision_json import as_json, in_json_units
from tenure.schemas.errors import BadInput
from tenure.schemas.frozen import Frozen, snake_case
from tenure.schemas.http.budgets import BudgetView
from tenure.schemas.http.hosts import HostView
from tenure.schemas.http.jobs import JobSummary
from tenure.schemas.jobs import JobRequest
from tenure.schemas.notation import is_job_name
from tenure.schemas.units import amount_of, format_duration, seconds
from tenure.schemas.wording import first_few, plural
from tenure.services.api.budgets.views import budget_views
from tenure.services.api.hosts.views import host_view
from tenure.services.api.jobs.views import JobViews
from tenure.services.audit.chain import up_to
from tenure.services.audit.job_history import EventEntry, HistoryEntry, job_history
from tenure.services.audit.past import Past, cluster_at, iso_time, parse_time
from tenure.services.cli.commands.arguments import add_job, connect, positive_int
from tenure.services.cli.commands.journal import source
from tenure.services.cli.output.cluster import print_budgets, print_hosts
from tenure.services.cli.output.decisions import decision_details, exit_suffix, format_millis
from tenure.services.cli.output.phrases import host_and_gpus, job_detail
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import print_json


class PastCluster(Frozen, frozen=True):
    """The cluster after `step`, whose hash is `head`. `held` is running jobs' GPUs by host."""

    time: float
    step: int
    head: str
    hosts: list[HostView]
    jobs: list[JobSummary]
    held: dict[int, dict[str, tuple[int, ...]]]
    budgets: list[BudgetView]


def configure_at(parser: ArgumentParser) -> None:
    meaning = "2026-03-01T14:30 (local unless it has a zone), a Unix time, 2h ago, or now"
    parser.add_argument("time", nargs="*", metavar="TIME", help=meaning)
    parser.add_argument("--step", type=positive_int, metavar="N", help="a step, in place of a time")
    source.add_source_flags(parser)


async def run_at(args: Namespace) -> None:
    if bool(args.time) == bool(args.step):
        raise BadInput("give either a time or --step, as in `tenure audit at 2h ago`.")
    when = parse_time(" ".join(args.time)) if args.time else None
    async with source.open_chain(args, "reading") as chain:
        past = await cluster_at(up_to(chain, args.step) if args.step else chain, when)
    view = _past_cluster(past)
    if args.json:
        print_json(view)
    else:
        print(f"At {iso_time(past.time)}, after step {view.step}:")
        _print_past(view)


def _past_cluster(past: Past) -> PastCluster:
    cluster, views = past.cluster, JobViews(past.cluster, past.time)
    return PastCluster(
        time=seconds(past.time),
        step=past.head.step,
        head=past.head.hash,
        hosts=[host_view(cluster, name, past.time) for name in cluster.hosts],
        jobs=[views.summary(job) for job in cluster.live.values()],
        held={
            job.id: {member.host: member.gpus for member in job.run.members}
            for job in cluster.live.values()
            if job.run is not None
        },
        budgets=budget_views(cluster, past.time),
    )


def _print_past(view: PastCluster) -> None:
    print()
    if view.hosts:
        print_hosts(view.hosts)
    else:
        print("No host had joined.")
    print()
    if view.jobs:
        headings = (">ID", "NAME", "USER", "BUDGET", ">GPUS", "STATE", "WHERE, OR WHY NOT")
        print_table(headings, (_past_job_row(job, view.held.get(job.id)) for job in view.jobs))
    else:
        print("No job was running or waiting.")
    print()
    print_budgets(view.budgets)


def _past_job_row(job: JobSummary, held: dict[str, tuple[int, ...]] | None) -> tuple[object, ...]:
    where = first_few([host_and_gpus(*each) for each in held.items()]) if held else job_detail(job)
    return job.id, job.name or None, job.user, job.budget, job.gpus, job.state, where


def configure_job(parser: ArgumentParser) -> None:
    add_job(parser)
    source.add_source_flags(parser)


async def run_job(args: Namespace) -> None:
    if is_job_name(job := args.job):
        if args.file is not None:
            raise BadInput(f"only a running cluster can look up the name {job!r}. Give an id.")
        job = connect().job(job).reference
    async with source.open_chain(args, "reading") as chain:
        entries = await job_history(chain, job)
    if args.json:
        print_json([_entry_as_json(entry) for entry in entries])
    else:
        rows = ((format_millis(each.time), each.step, *_entry_row(each)) for each in entries)
        print_table(("TIME", ">STEP", "WHAT", ">JOB", "DETAIL"), rows)


def _entry_as_json(entry: HistoryEntry) -> dict[str, Any]:
    if not isinstance(entry, EventEntry):
        return {"kind": "decision", **as_json(entry), "standings": entry.standings}
    event = msgspec.to_builtins(entry.event)
    return {"kind": "event", **in_json_units({"step": entry.step, "time": entry.time, **event})}


def _entry_row(entry: HistoryEntry) -> tuple[str, object, str]:
    """An event's name is in brackets, to tell it from a decision's."""
    if isinstance(entry, EventEntry):
        event, kind = entry.event, snake_case(type(entry.event).__name__)
        return f"({kind})", getattr(event, "job", None), _describe_event(event)
    decision = entry.decision
    detail = ": ".join(filter(None, (decision_details(decision, entry.time), decision.reason)))
    if entry.standings:
        standings = (f"{budget} {value:.2f}" for budget, value in entry.standings.items())
        detail += f" [standing: {', '.join(standings)}]"
    return snake_case(type(decision).__name__), getattr(decision, "job", None), detail


def _describe_event(event: e.Event) -> str:
    match event:
        case e.JobSubmitted(request):
            return _describe_request(request)
        case e.CancelRequested() | e.ReleaseRequested() | e.HoldRequested() | e.BudgetChanged():
            return f"by {event.by}"
        case e.RequeueRequested(run=run, by=by):
            return f"run {run}, by {by}"
        case e.ChangeRequested(request=request, by=by):
            return f"by {by}, to {_gpus_of(request)}"
        case e.ReclaimNoticed(host, notice):
            return f"{host} will be reclaimed in {format_duration(notice)}"
        case e.CallEnded(number, fault):
            return f"call {number}{fault and f': {fault}'}"
        case e.DrainRequested() | e.UndrainRequested():
            return f"{event.host}, by {event.by}"
        case e.MaintenanceRequested() | e.RemovalRequested():
            return f"{event.host}, by {event.by}"
        case e.HostChecked() | e.RepairEnded():
            return f"{event.host} is {event.condition}"
        case e.CheckEnded(host, interrupted=True):
            return f"{host} was interrupted"
        case e.CheckEnded(host, passed=passed):
            return f"{host} {'passed' if passed else 'failed'}"
        case e.RunQuiet(run=run, host=host) | e.MilestonesReached(run=run, host=host):
            return f"{host} reports on the progress of run {run}"
        case e.RunIdle(run=run, host=host, idle=idle):
            return f"run {run} on {host} is {'idle' if idle else 'busy'}"
        case e.HostJoined(spec):
            return f"{spec.name} with {plural(spec.gpus, 'GPU')}"
        case e.HostSilent(host) | e.GpusBusy(host):
            return host
        case e.RunExited(run=run, host=host, ending=ending, exit_code=code, detail=detail):
            return f"run {run} on {host}, {ending}{exit_suffix(code)}{detail and f': {detail}'}"
    return ""


def _describe_request(request: JobRequest) -> str:
    text = f"{request.user} asks for {_gpus_of(request)}"
    if request.array:
        text += f" for each of {plural(request.size, 'task')}"
    return f"{text}: {shlex.join(request.command.argv)}" if request.command else text


def _gpus_of(request: JobRequest) -> str:
    return plural(amount_of(request.gpus * request.needs.gpu_part), "GPU")
