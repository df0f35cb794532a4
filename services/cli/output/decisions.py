"""Decisions in words. A kind that has no case of its own shows its job or its host."""

from tenure.schemas import decisions as d
from tenure.schemas.config.changes import describe_change
from tenure.schemas.jobs import Member
from tenure.schemas.units import Millis, format_duration, seconds
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.output.phrases import format_time, host_and_gpus

MAX_HOSTS_LISTED = 8


def decision_subject(decision: d.Decision) -> str:
    """What the decision is about, for a list of all decisions."""
    match decision:
        case d.Place(job=job, members=members) | d.Reserve(job=job, members=members):
            return f"job {job} on {first_few([member.host for member in members])}"
        case d.LoseRun(host, job) | d.ConfirmGone(host, job):
            return f"job {job} on {host}"
        case d.Admit() | d.LetIn() | d.ChangeWait() if len(jobs := d.jobs_of(decision)) > 1:
            return f"jobs {jobs[0]} to {jobs[-1]}"
        case d.CallPerson(number=number) | d.EndCall(number=number):
            return f"call {number}"
        case d.TellOwner(number=number, job=job, news=news):
            return f"call {number}, job {job} {news}"
        case d.Grow(number=number, pool=pool, tier=tier, hosts=hosts):
            return f"order {number}, {first_few(hosts)} in tier {tier} of {pool}"
        case d.Shrink(number=number, pool=pool, tier=tier, host=host):
            return f"order {number}, {host} in tier {tier} of {pool}"
        case d.EndOrder(number=number):
            return f"order {number}"
        case d.PauseTier(pool=pool, tier=tier, until=until):
            return f"tier {tier} of {pool}, until {format_millis(until)}"
        case d.SeedUsage(pool=pool):
            return f"pool {pool}"
        case d.MakeToken(token, user, role) | d.RevokeToken(token, user, role):
            return f"token {token} of {user} ({role})"
    if isinstance(decision, d.AboutConfig):
        return _config_subject(decision)
    if isinstance(decision, d.AboutHost):
        return d.host_of(decision)
    id = getattr(decision, "job", None)
    return "" if id is None else f"job {id}"


def decision_details(decision: d.Decision, now: Millis) -> str:
    """The decision's details, for the history of one job."""
    match decision:
        case d.Admit(budget=budget):
            min_runtime, grace = map(format_duration, (decision.min_runtime, decision.grace))
            return f"{budget}, min runtime {min_runtime}, grace {grace}"
        case d.Amend(terms=terms):
            return decision_details(terms, now)
        case d.LetIn(count=count) if count > 1:
            return plural(count, "task")
        case d.TellOwner(number=number, news=news):
            return f"call {number}, {news}"
        case d.Reserve(members=members, start_by=start_by):
            return f"{_members(members)}, to start by {format_millis(start_by)}"
        case d.Place(run=run, members=members, min_runtime=duration):
            until = format_millis(now + duration)
            protection = f"protected until {until}" if duration else "unallocated"
            return f"run {run} on {_members(members)}, {protection}"
        case d.Extend(run=run, min_runtime=min_runtime, time_limit=limit):
            time_limit = f"time limit {format_duration(limit)}" if limit else "no time limit"
            return f"run {run}, min runtime {format_duration(min_runtime)}, {time_limit}"
        case d.Preempt(run=run) | d.Stop(run=run) | d.Demote(run=run):
            return f"run {run}"
        case (
            d.Leave()
            | d.NoteIdle()
            | d.NoteQuiet()
            | d.NoteMilestones()
            | d.Blame()
            | d.LoseRun()
            | d.ConfirmGone()
        ):
            return f"run {decision.run} on {decision.host}"
        case d.EndRun(run=run, outcome=outcome, exit_code=code):
            return f"run {run} {outcome}{exit_suffix(code)}"
        case d.Defer(until=until):
            return f"until {format_millis(until)}"
        case d.Finish(state=state, exit_code=code):
            return f"{state}{exit_suffix(code)}"
        case d.PlanMaintenance(host, empty_by):
            return f"{host}, to be empty by {format_millis(empty_by)}"
    if isinstance(decision, d.AboutConfig):
        return _config_subject(decision)
    return d.host_of(decision) if isinstance(decision, d.AboutHost) else ""


def exit_suffix(code: int | None) -> str:
    return "" if code is None else f", exit {code}"


def format_millis(time: Millis) -> str:
    return format_time(seconds(time))


def _members(members: tuple[Member, ...]) -> str:
    return first_few([host_and_gpus(each.host, each.gpus) for each in members], MAX_HOSTS_LISTED)


def _config_subject(decision: d.AboutConfig) -> str:
    match decision:
        case d.ChangeBudget(change, by):
            return describe_change(change) + (by and f", by {by}")
        case d.PlanChange(number, change, start, until, by):
            end = "" if until is None else f" until {format_millis(until)}"
            when = f"from {format_millis(start)}{end}"
            return f"change {number}, {when}, {describe_change(change)}, by {by}"
        case d.BeginChange(number) | d.EndChange(number):
            return f"change {number}"
        case d.SetPeople(people, removed):
            gone = f"{first_few(removed)} removed" if removed else ""
            return "; ".join(filter(None, (first_few([each.name for each in people]), gone)))
    return ""
