"""`tenure audit job`: one job's story, with a row for each event and decision."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import Any

import msgspec

from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.decision_json import as_json, in_seconds
from tenure.schemas.frozen import snake_case
from tenure.schemas.jobs import JobRequest, Member
from tenure.schemas.units import Millis, amount_of, first_few, format_duration, plural, seconds
from tenure.services.audit.story import Entry, Heard, story_of
from tenure.services.cli.auditing import source
from tenure.services.cli.charter_phrases import charter_subject
from tenure.services.cli.flags import job_id
from tenure.services.cli.phrases import clock, host_and_gpus
from tenure.services.cli.tables import print_json, print_table

MOST_HOSTS_LISTED = 8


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
        print_table(headings, ((_clock(each.time), each.step, *_row(each)) for each in story))


def _as_json(entry: Entry) -> dict[str, Any]:
    if not isinstance(entry, Heard):
        return {"kind": "decision", **as_json(entry), "standings": entry.standings}
    event = msgspec.to_builtins(entry.event)
    if isinstance(entry.event, e.ConfigChanged):
        event["config"]["health"]["webhook"] = None
    return {"kind": "event", **in_seconds({"step": entry.step, "time": entry.time, **event})}


def _row(entry: Entry) -> tuple[str, object, str]:
    """An event's name stands in brackets."""
    if isinstance(entry, Heard):
        event = entry.event
        return f"({snake_case(type(event).__name__)})", getattr(event, "job", None), _heard(event)
    decision = entry.decision
    detail = ": ".join(filter(None, (_terms(decision, entry.time), decision.reason)))
    if entry.standings:
        standings = (f"{budget} {value:.2f}" for budget, value in entry.standings.items())
        detail += f" [standing: {', '.join(standings)}]"
    return snake_case(type(decision).__name__), getattr(decision, "job", None), detail


def _heard(event: e.Event) -> str:
    match event:
        case e.JobSubmitted(request):
            return _request(request)
        case e.CancelRequested(by=by) | e.ResumeRequested(by=by) | e.ConfigChanged(by=by):
            return f"by {by}"
        case e.HoldRequested(by=by) | e.BudgetChanged(by=by):
            return f"by {by}"
        case e.RequeueRequested(run=run, by=by):
            return f"run {run}, by {by}"
        case e.ChangeRequested(request=request, by=by):
            return f"by {by}, to {_gpus(request)}"
        case e.ReclaimNoticed(host, grace):
            return f"{host} is taken away in {format_duration(grace)}"
        case e.PersonCalled(number, fault):
            return f"call {number}{fault and f': {fault}'}"
        case e.DrainRequested() | e.UndrainRequested() | e.MaintenanceRequested():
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
            return f"run {run} on {host}, {ending}{_exit(code)}{detail and f': {detail}'}"
    return ""


def _request(request: JobRequest) -> str:
    asks = f"{request.user} asks for {_gpus(request)}"
    if request.array:
        asks += f" for each of {plural(request.size, 'task')}"
    return f"{asks}: {shlex.join(request.command.argv)}" if request.command else asks


def _gpus(request: JobRequest) -> str:
    return plural(amount_of(request.gpus * request.needs.gpu_part), "GPU")


def _terms(decision: d.Decision, now: Millis) -> str:
    match decision:
        case d.Admit(budget=budget, min_runtime=least, grace=grace):
            return f"{budget}, min runtime {format_duration(least)}, grace {format_duration(grace)}"
        case d.Amend(terms=terms):
            return _terms(terms, now)
        case d.LetIn(count=count) if count > 1:
            return plural(count, "task")
        case d.TellOwner(number=number, news=news):
            return f"call {number}, {news}"
        case d.Reserve(members=members, start_by=start_by):
            return f"{_where(members)}, to start by {_clock(start_by)}"
        case d.Place(run=run, members=members, min_runtime=least):
            protection = f"protected until {_clock(now + least)}" if least else "unallocated"
            return f"run {run} on {_where(members)}, {protection}"
        case d.Preempt(run=run, for_job=int(claimant)):
            return f"run {run}, for job {claimant}"
        case d.Preempt(run=run) | d.Stop(run=run) | d.Demote(run=run):
            return f"run {run}"
        case d.Leave() | d.NoteIdle() | d.Blame():
            return f"run {decision.run} on {decision.host}"
        case d.Release(run=run, outcome=outcome, exit_code=code):
            return f"run {run} {outcome}{_exit(code)}"
        case d.Defer(until=until):
            return f"until {_clock(until)}"
        case d.Finish(state=state, exit_code=code):
            return f"{state}{_exit(code)}"
        case d.PlanMaintenance(host, empty_by):
            return f"{host}, to be empty by {_clock(empty_by)}"
    if isinstance(decision, d.AboutCharter):
        return charter_subject(decision)
    return d.host_of(decision) if isinstance(decision, d.AboutHost) else ""


def _where(members: tuple[Member, ...]) -> str:
    return first_few([host_and_gpus(each.host, each.gpus) for each in members], MOST_HOSTS_LISTED)


def _exit(code: int | None) -> str:
    return "" if code is None else f", exit {code}"


def _clock(time: Millis) -> str:
    return clock(seconds(time))
