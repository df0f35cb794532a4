"""How runs end, and what then becomes of their jobs.

Each function yields decisions, and the caller applies each one before asking for the next.
"""

from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas import decisions as d
from tenure.schemas.assignment import LostRun
from tenure.schemas.events import RunExited
from tenure.schemas.jobs import Ending, JobState, Outcome
from tenure.schemas.units import MINUTE, SECOND, Millis, format_duration
from tenure.services.policy.details import with_detail
from tenure.services.policy.notifications import call_person
from tenure.services.policy.runs import launch_failures
from tenure.services.policy.suspects import suspect, time_to_compare

MAX_HOSTS_SICKENED = 3  # by one job, in as many runs in a row
MAX_WARNED_RUNS = 20  # of one job, after each of which it goes on
# After the warning of a time limit, these are no failure: those of a program that has saved, and
# those of death by HUP, INT, QUIT, USR1, USR2 or TERM, as of a shell whose trainer has saved.
CODES_AT_A_WARNING = (0, 75, 129, 130, 131, 138, 140, 143)
FIRST_RETRY = 30 * SECOND  # It doubles, and scales with the window.
LONGEST_RETRY = 10 * MINUTE
_NO_REQUEUE = "it asked for no requeue"


def run_exited(cluster: Cluster, now: Millis, event: RunExited) -> Iterator[d.Decision]:
    job, host = cluster.jobs.get(event.job), cluster.hosts.get(event.host)
    run = job.run if job else None
    if host and LostRun(event.job, event.run) in host.lost_runs:
        yield d.ConfirmGone(event.host, event.job, event.run, "its host says that it is gone")
    elif not job or not run or run.number != event.run or event.host not in run.hosts:
        yield d.Refuse(d.Refusal.REPEATED, f"run {event.run} of job {event.job} is not held there")
    elif event.host in run.left:
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} has left {event.host} already")
    else:
        leave = _leave(event)
        yield from launch_failures.weigh_evidence(cluster, now, job, leave)
        yield from _member_gone(cluster, job, now, leave)


def lose_runs(
    cluster: Cluster, now: Millis, host: str, reason: str, is_gone: bool = False
) -> Iterator[d.Decision]:
    """Unless the machine `is_gone`, they may still be executing, so later runs fence them off."""
    for job in cluster.running_on(host):
        if host not in job.running.left:
            if not is_gone:
                yield d.LoseRun(host, job.id, job.runs, reason)
            leave = d.Leave(job.id, job.runs, host, Ending.VANISHED, None, reason)
            yield from _member_gone(cluster, job, now, leave)


def stop(job: Job, outcome: Outcome, reason: str) -> d.Stop:
    return d.Stop(job.id, job.runs, job.running.hosts, outcome, reason)


def _leave(event: RunExited) -> d.Leave:
    ending, code = event.ending, event.exit_code
    if ending is Ending.WARNED and code not in CODES_AT_A_WARNING:
        ending = Ending.EXITED
    what = {
        Ending.EXITED: f"exited with code {code}",
        Ending.STOPPED: "stopped",
        Ending.WITHDRAWN: "was withdrawn before its launch",
        Ending.LAUNCH_FAILED: "could not be launched",
        Ending.VANISHED: "vanished",
        Ending.WARNED: f"exited with code {code} at the warning of its time limit",
    }[ending]
    reason = with_detail(f"{what} on {event.host}", event.detail)
    return d.Leave(event.job, event.run, event.host, ending, code, reason)


def _member_gone(cluster: Cluster, job: Job, now: Millis, leave: d.Leave) -> Iterator[d.Decision]:
    run = job.running
    if len(run.left) + 1 == len(run.members):
        yield from _run_gone(cluster, job, now, [*run.left.values(), leave])
        return
    yield leave
    command = job.request.command
    is_all = command and command.first_host_only and leave.host == run.hosts[0]
    has_succeeded = (leave.ending, leave.exit_code) == (Ending.EXITED, 0)
    is_clean = has_succeeded or leave.ending is Ending.WARNED
    if run.stopping_as is None and (is_all or not is_clean):
        by_itself = leave.ending in (Ending.EXITED, Ending.WARNED)
        outcome = Outcome.FINISHED if by_itself else Outcome.LOST
        yield stop(job, outcome, f"{leave.reason}, so the gang stops")


def _run_gone(
    cluster: Cluster, job: Job, now: Millis, leaves: list[d.Leave]
) -> Iterator[d.Decision]:
    run = job.running
    end = _end_run(job, leaves)
    if sick := _sick_hosts(cluster, job, end):
        yield from _close_sick_hosts(cluster, job, now, sick)
        reason = f"{end.reason}, but {sick[0].spec.name} was found {sick[0].fault}"
        end = d.EndRun(job.id, run.number, Outcome.LOST, end.exit_code, reason, sick[0].spec.name)
    yield end
    sequel = _sequel(cluster, job, now, end, {each.ending for each in leaves})
    if isinstance(sequel, d.Finish):
        if end.outcome is Outcome.LAUNCH_FAILED:
            yield from launch_failures.withdraw_evidence(cluster, job)
        yield sequel
    elif len(job.blamed_for) >= MAX_HOSTS_SICKENED:
        hosts = ", ".join(job.blamed_for)
        reason = f"held until `tenure release {job.id}`, as {hosts} each fell sick under it"
        yield d.Hold(job.id, reason)
        yield from call_person(cluster, f"job {job.id} is {reason}", job=job.id)
    elif run.lease_term and any(each.ending is Ending.VANISHED for each in leaves):
        # Its host may not know yet, and would have stopped it by then in any case.
        wait = f"it waits {format_duration(run.lease_term)} for its lease to end"
        yield d.Defer(job.id, now + run.lease_term, f"{end.reason}; {wait}")
    else:
        yield sequel


def _end_run(job: Job, leaves: list[d.Leave]) -> d.EndRun:
    """The run's outcome. A fault outranks the exit codes of members that it brought down."""
    told = job.running.stopping_as
    firsts = {leave.ending: leave for leave in reversed(leaves)}
    # A member that saves with its peers may leave before its own warning has come.
    good = CODES_AT_A_WARNING if Ending.WARNED in firsts else (0,)
    failures = [e for e in leaves if e.ending is Ending.EXITED and e.exit_code not in good]
    cause, warned = (failures or leaves)[0], None if failures else firsts.get(Ending.WARNED)

    def ended(outcome: Outcome, leave: d.Leave, reason: str = "") -> d.EndRun:
        reason = reason or leave.reason
        return d.EndRun(job.id, job.runs, outcome, leave.exit_code, reason, leave.host)

    if told is Outcome.CANCELLED or told is Outcome.REQUEUED:
        return ended(told, cause, job.reason)
    if not warned and firsts.keys() <= {Ending.EXITED, Ending.WARNED}:
        return ended(Outcome.FINISHED, cause)  # No signal reached it, whatever it had been told.
    if Ending.LAUNCH_FAILED in firsts:
        return ended(Outcome.LAUNCH_FAILED, firsts[Ending.LAUNCH_FAILED])
    if Ending.VANISHED in firsts:
        return ended(Outcome.LOST, firsts[Ending.VANISHED])
    if warned and job.request.requeue and job.warned_runs < MAX_WARNED_RUNS:
        return ended(Outcome.WARNED, warned)
    if warned:
        bound = f"it has gone on {job.warned_runs} times" if job.request.requeue else _NO_REQUEUE
        return ended(Outcome.TIMED_OUT, warned, f"{warned.reason}; {bound}")
    if told is Outcome.TIMED_OUT and list(firsts) == [Ending.WITHDRAWN]:
        return ended(Outcome.LAUNCH_FAILED, cause, f"{job.reason} before it was launched")
    if told is Outcome.PREEMPTED or told is Outcome.TIMED_OUT:
        return ended(told, cause, job.reason)
    return ended(told or Outcome.LOST, cause)


def _sick_hosts(cluster: Cluster, job: Job, end: d.EndRun) -> list[Host]:
    """Those that may have made the run fail. Agents check their hosts before they report one."""
    if end.outcome is Outcome.LAUNCH_FAILED:
        return [host] if (host := cluster.hosts[end.host]).is_sick else []
    hosts = [cluster.hosts[name] for name in job.running.hosts] if end.is_failure else []
    return [host for host in hosts if host.fails_checks]


def _close_sick_hosts(
    cluster: Cluster, job: Job, now: Millis, sick: list[Host]
) -> Iterator[d.Decision]:
    """A sick host that has failed a run takes no more, however many hosts are out."""
    for host in sick:
        yield from suspect(cluster, host, now + time_to_compare(cluster, host))
    name = sick[0].spec.name
    fell_sick_under_it = sick[0].fails_checks and sick[0].sick_since > job.running.start
    if fell_sick_under_it and not job.running.blamed and name not in job.blamed_for:
        yield d.Blame(job.id, job.runs, name, f"it failed as {name} fell sick")


def _sequel(
    cluster: Cluster, job: Job, now: Millis, end: d.EndRun, endings: set[Ending]
) -> d.Decision:
    code, reason = end.exit_code, end.reason
    may_run_again = job.request.requeue or endings <= {Ending.WITHDRAWN, Ending.LAUNCH_FAILED}
    has_retries = job.failures < job.request.retries
    match end.outcome:
        case _ if end.is_failure and job.failures <= job.request.retries:
            return _retry(cluster, job, now, end)
        case _ if end.is_failure:
            return d.Finish(job.id, JobState.FAILED, code or None, reason)
        case Outcome.FINISHED:
            return d.Finish(job.id, JobState.SUCCEEDED, code, reason)
        case Outcome.CANCELLED:
            return d.Finish(job.id, JobState.CANCELLED, code or None, reason)
        case Outcome.WARNED:
            count = f"{job.warned_runs} of at most {MAX_WARNED_RUNS}"
            return d.Requeue(job.id, now, f"{reason}, so it goes on in a new run ({count})")
        case Outcome.REQUEUED:
            return d.Requeue(job.id, now, reason)
        case Outcome.PREEMPTED if may_run_again:
            return d.Requeue(job.id, now, reason)
        case Outcome.LOST if may_run_again or has_retries:
            return d.Requeue(job.id, job.queued_since, f"{reason}; it keeps its place in line")
        case Outcome.LAUNCH_FAILED if may_run_again or has_retries:
            return launch_failures.after_failure(
                cluster, now, job, end, bool(endings & launch_failures.LAUNCHED)
            )
    return d.Finish(job.id, JobState.CANCELLED, code or None, f"{reason}; {_NO_REQUEUE}")


def _retry(cluster: Cluster, job: Job, now: Millis, end: d.EndRun) -> d.Defer:
    pause = cluster.config.policy.scaled(min(FIRST_RETRY << job.failures - 1, LONGEST_RETRY))
    retry = f"retry {job.failures} of {job.request.retries} follows in {format_duration(pause)}"
    avoid = launch_failures.hosts_to_avoid(cluster, job, job.failed_on)
    avoid = avoid or launch_failures.hosts_to_avoid(cluster, job, [end.host])
    return d.Defer(job.id, now + pause, f"{end.reason}; {retry}", avoid)
