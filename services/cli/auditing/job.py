"""`tenure audit job`: one job's story, with a row for each event and decision."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import Any

import msgspec

from tenure.schemas import events as e
from tenure.schemas.decision_json import as_json, in_json_units
from tenure.schemas.frozen import snake_case
from tenure.schemas.jobs import JobRequest
from tenure.schemas.units import amount_of, format_duration, plural
from tenure.services.audit.story import Entry, Heard, story_of
from tenure.services.cli.auditing import source
from tenure.services.cli.decision_phrases import clock_at, terms_of, with_exit
from tenure.services.cli.flags import job_id
from tenure.services.cli.tables import print_json, print_table


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("job", type=job_id, metavar="ID", help="a job, or a task such as 12_3")
    source.add_flags(parser)


async def run(args: Namespace) -> None:
    async with source.opened_chain(args, "reading") as chain:
        story = await story_of(chain, args.job)
    if args.json:
        print_json([_as_json(entry) for entry in story])
    else:
        headings = ("TIME", ">STEP", "WHAT", ">JOB", "DETAIL")
        print_table(headings, ((clock_at(each.time), each.step, *_row(each)) for each in story))


def _as_json(entry: Entry) -> dict[str, Any]:
    if not isinstance(entry, Heard):
        return {"kind": "decision", **as_json(entry), "standings": entry.standings}
    event = msgspec.to_builtins(entry.event)
    return {"kind": "event", **in_json_units({"step": entry.step, "time": entry.time, **event})}


def _row(entry: Entry) -> tuple[str, object, str]:
    """An event's name stands in brackets."""
    if isinstance(entry, Heard):
        event = entry.event
        return f"({snake_case(type(event).__name__)})", getattr(event, "job", None), _heard(event)
    decision = entry.decision
    detail = ": ".join(filter(None, (terms_of(decision, entry.time), decision.reason)))
    if entry.standings:
        standings = (f"{budget} {value:.2f}" for budget, value in entry.standings.items())
        detail += f" [standing: {', '.join(standings)}]"
    return snake_case(type(decision).__name__), getattr(decision, "job", None), detail


def _heard(event: e.Event) -> str:
    match event:
        case e.JobSubmitted(request):
            return _request(request)
        case e.CancelRequested(by=by) | e.ReleaseRequested(by=by):
            return f"by {by}"
        case e.HoldRequested(by=by) | e.BudgetChanged(by=by):
            return f"by {by}"
        case e.RequeueRequested(run=run, by=by):
            return f"run {run}, by {by}"
        case e.ChangeRequested(request=request, by=by):
            return f"by {by}, to {_gpus(request)}"
        case e.ReclaimNoticed(host, notice):
            return f"{host} is taken away in {format_duration(notice)}"
        case e.CallEnded(number, fault):
            return f"call {number}{fault and f': {fault}'}"
        case (
            e.DrainRequested()
            | e.UndrainRequested()
            | e.MaintenanceRequested()
            | e.RemovalRequested()
        ):
            return f"{event.host}, by {event.by}"
        case e.HostChecked() | e.RepairEnded():
            return f"{event.host} is {event.condition}"
        case e.RunIdle(run=run, host=host, idle=idle):
            return f"run {run} on {host} is {'idle' if idle else 'at work'}"
        case e.HostJoined(spec):
            return f"{spec.name} with {plural(spec.gpus, 'GPU')}"
        case e.HostSilent(host) | e.GpusBusy(host):
            return host
        case e.RunExited(run=run, host=host, ending=ending, exit_code=code, detail=detail):
            return f"run {run} on {host}, {ending}{with_exit(code)}{detail and f': {detail}'}"
    return ""


def _request(request: JobRequest) -> str:
    asks = f"{request.user} asks for {_gpus(request)}"
    if request.array:
        asks += f" for each of {plural(request.size, 'task')}"
    return f"{asks}: {shlex.join(request.command.argv)}" if request.command else asks


def _gpus(request: JobRequest) -> str:
    return plural(amount_of(request.gpus * request.needs.gpu_part), "GPU")
