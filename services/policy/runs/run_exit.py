"""How a run ends, and what then becomes of its job: it finishes, is queued again, or is held.

Each function yields decisions, and the caller applies each one before it asks for the next.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.assignment import LostRun
from tenure.schemas.events import RunExited
from tenure.schemas.jobs import Ending, JobState, Outcome, SuspendedImage, hosts_of_role
from tenure.schemas.migration import was_out_of_memory
from tenure.schemas.units import MINUTE, SECOND, Millis
from tenure.services.policy.notifications import notify_operators
from tenure.services.policy.runs import launch_failures, lost_work
from tenure.services.policy.runs.failing_jobs import weigh_failures
from tenure.services.policy.suspects import suspect, time_to_compare

MAX_HOSTS_SICKENED = 3  # by one job, in as many runs in a row
MAX_WARNED_RUNS = 20  # of one job, after each of which it goes on
# These exit codes are no failure after the warning of a time limit. A program that has saved exits
# with 0 or 75, and a shell around it may die of HUP, INT, QUIT, USR1, USR2 or TERM.
CODES_AT_A_WARNING = (0, 75, 129, 130, 131, 138, 140, 143)
FIRST_RETRY = 30 * SECOND  # It doubles, and scales with the window.
LONGEST_RETRY = 10 * MINUTE


def run_exited(cluster: Cluster, now: Millis, event: RunExited) -> Iterator[d.Decision]:
    job, host = cluster.jobs.get(event.job), cluster.hosts.get(event.host)
    run = job.run if job else None
    if host and LostRun(event.job, event.run) in host.lost_runs:
        yield d.ConfirmGone(event.host, event.job, event.run, c.LostRunGone())
    elif not job or not run or run.number != event.run or event.host not in run.hosts:
        yield d.Refuse(d.Refusal.REPEATED, f"run {event.run} of job {event.job} is not held there")
    elif event.host in run.left:
        yield d.Refuse(d.Refusal.REPEATED, f"job {job.id} has left {event.host} already")
    else:
        exited = _exited(event)
        yield from launch_failures.weigh_evidence(cluster, now, job, exited)
        leave = d.Leave(job.id, run.number, event.host, exited.ending, event.exit_code, exited)
        yield from _member_gone(cluster, job, now, leave, event.image)


def lose_runs(
    cluster: Cluster, now: Millis, why: c.OnHost, is_gone: bool = False
) -> Iterator[d.Decision]:
    """Gives up a host's runs. They may still be executing, unless the machine `is_gone`."""
    for job in cluster.running_on(why.host):
        if why.host not in job.running.left:
            if not is_gone:
                yield d.LoseRun(why.host, job.id, job.runs, why)
            leave = d.Leave(job.id, job.runs, why.host, Ending.VANISHED, None, why)
            yield from _member_gone(cluster, job, now, leave)


def stop(job: Job, outcome: Outcome, why: c.JobCause) -> d.Stop:
    return d.Stop(job.id, job.runs, job.running.hosts, outcome, why)


def leader_of(job: Job) -> tuple[str, tuple[str, ...]]:
    """The name and the hosts of its run's leader. Both are empty for a job with no roles."""
    name = next((role.name for role in job.request.roles if role.leader), "")
    return name, hosts_of_role(job.running.members, name)


def stop_if_leader_succeeded(job: Job) -> Iterator[d.Stop]:
    """The other roles then get their stop signal and their grace."""
    run = job.running
    if run.stopping_as is None and (why := _success_of_leader(job, run.left.values())):
        yield stop(job, Outcome.FINISHED, why)


def _success_of_leader(job: Job, leaves: Iterable[d.Leave]) -> c.LeaderSucceeded | None:
    name, hosts = leader_of(job)
    done = {host for host, each in job.running.milestones_on.items() if each.leader_succeeded}
    done |= {each.host for each in leaves if (each.ending, each.exit_code) == (Ending.EXITED, 0)}
    return c.LeaderSucceeded(name) if hosts and done.issuperset(hosts) else None


def _exited(event: RunExited) -> c.Exited:
    has_crashed = event.ending is Ending.WARNED and event.exit_code not in CODES_AT_A_WARNING
    ending = Ending.EXITED if has_crashed else event.ending
    return c.Exited(
        host=event.host,
        ending=ending,
        exit_code=event.exit_code,
        detail=c.clipped(event.detail),
        out_of_memory=was_out_of_memory(event),
        stalled=event.stalled,
        used_timer=event.used_timer,
        wrote_nothing=event.wrote_nothing,
        was_restored=event.was_restored,
    )


def _member_gone(
    cluster: Cluster, job: Job, now: Millis, leave: d.Leave, image: SuspendedImage | None = None
) -> Iterator[d.Decision]:
    """The last member to go ends the run. An earlier one that fails stops the rest of its gang."""
    run = job.running
    if len(run.left) + 1 == len(run.members):
        yield from _run_gone(
            cluster, job, now, [*run.left.values(), leave], image if run.dump_time else None
        )
        return
    yield leave
    yield from stop_if_leader_succeeded(job)
    command = job.request.command
    was_only_process = command and command.first_host_only and leave.host == run.hosts[0]
    has_succeeded = (leave.ending, leave.exit_code) == (Ending.EXITED, 0)
    is_clean = has_succeeded or leave.ending is Ending.WARNED
    _, leader_hosts = leader_of(job)
    has_leader_left = leader_hosts and all(host in run.left for host in leader_hosts)
    if run.stopping_as is None and (was_only_process or has_leader_left or not is_clean):
        by_itself = leave.ending in (Ending.EXITED, Ending.WARNED)
        outcome = Outcome.FINISHED if by_itself else Outcome.LOST
        yield stop(job, outcome, c.then(leave.why, c.GangStops()))


def _run_gone(
    cluster: Cluster, job: Job, now: Millis, leaves: list[d.Leave], image: SuspendedImage | None
) -> Iterator[d.Decision]:
    run, end = job.running, _end_run(job, leaves)
    if sick := _sick_hosts(cluster, job, end):
        # The failure is the host's, so it costs the job no retry.
        yield from _close_sick_hosts(cluster, job, now, sick)
        found = c.OnHost(sick[0].spec.name, c.FoundSick(sick[0].fault))
        end = replace(end, outcome=Outcome.LOST, why=c.then(end.why, found), host=found.host)
    exits = [leave.why for leave in leaves if isinstance(leave.why, c.Exited)]
    end = lost_work.with_work_accounted(cluster, now, job, end, exits, image)
    hold = lost_work.hold_if_hopeless(cluster, job, end, exits)
    yield end
    if end.is_failure:
        yield from weigh_failures(cluster, now, cluster.hosts[end.host])
    endings = {each.ending for each in leaves}
    following = _after_run(cluster, job, now, end, endings)
    if isinstance(following, d.Finish) and end.outcome is Outcome.LAUNCH_FAILED and job.image:
        # Its image has kept it from the other hosts, so it tries those before it fails.
        yield d.Requeue(job.id, job.queued_since, end.why)
        yield d.DropImage(job.id, job.work_in_image, c.NoHostCanRestore())
        following = _after_run(cluster, job, now, end, endings)
    if isinstance(following, d.Finish):
        if end.outcome is Outcome.LAUNCH_FAILED:
            yield from launch_failures.withdraw_evidence(cluster, job)
        yield following
    elif hold:
        yield hold
    elif lacking := end.why.find(c.HeldForSecret):
        yield d.Hold(job.id, lacking, job.request.user)
    elif len(job.blamed_for) >= MAX_HOSTS_SICKENED:
        held = c.HeldForSickHosts(job.id, job.blamed_for)
        yield d.Hold(job.id, held)
        yield from notify_operators(cluster, c.JobHeld(held), job=job.id)
    elif run.lease_term and any(each.ending is Ending.VANISHED for each in leaves):
        # The run may still be alive, and its supervisor kills it before the lease ends.
        why = c.then(end.why, c.WaitsForLease(run.lease_term))
        yield d.Defer(job.id, now + run.lease_term, why)
    else:
        yield following


def _end_run(job: Job, leaves: list[d.Leave]) -> d.EndRun:
    """The run's outcome. A fault outranks the exit codes of the members that it brought down."""
    ordered = job.running.stopping_as
    firsts = {leave.ending: leave for leave in reversed(leaves)}
    # A member that saves together with its peers may exit before its own warning has come.
    good = CODES_AT_A_WARNING if Ending.WARNED in firsts else (0,)
    # Other roles may fail for lack of a leader that has left at the warning.
    _, leader_hosts = leader_of(job)
    of_leader = [each for each in leaves if each.host in leader_hosts]
    judged = of_leader if any(each.ending is Ending.WARNED for each in of_leader) else leaves
    failures = [e for e in judged if e.ending is Ending.EXITED and e.exit_code not in good]
    first, warned = (failures or leaves)[0], None if failures else firsts.get(Ending.WARNED)

    def ended(outcome: Outcome, leave: d.Leave, why: c.JobCause | None = None) -> d.EndRun:
        return d.EndRun(job.id, job.runs, outcome, leave.exit_code, why or leave.why, leave.host)

    if ordered is Outcome.CANCELLED or ordered is Outcome.REQUEUED:
        return ended(ordered, first, job.why)
    if success := _success_of_leader(job, leaves):  # How the other roles ended is of no account.
        return d.EndRun(job.id, job.runs, Outcome.FINISHED, 0, success, job.running.hosts[0])
    if not warned and firsts.keys() <= {Ending.EXITED, Ending.WARNED}:
        return ended(Outcome.FINISHED, first)  # It exited before any signal reached it.
    if Ending.LAUNCH_FAILED in firsts:
        return ended(Outcome.LAUNCH_FAILED, firsts[Ending.LAUNCH_FAILED])
    if Ending.VANISHED in firsts:
        return ended(Outcome.LOST, firsts[Ending.VANISHED])
    if warned and job.request.requeue and job.warned_runs < MAX_WARNED_RUNS:
        return ended(Outcome.WARNED, warned)
    if warned:
        limit = c.ContinuedTooOften(job.warned_runs) if job.request.requeue else c.NoRequeue()
        return ended(Outcome.TIMED_OUT, warned, c.then(warned.why, limit))
    if ordered is Outcome.TIMED_OUT and list(firsts) == [Ending.WITHDRAWN]:
        return ended(Outcome.LAUNCH_FAILED, first, c.then(job.why, c.NeverLaunched()))
    if ordered is Outcome.PREEMPTED or ordered is Outcome.TIMED_OUT:
        return ended(ordered, first, job.why)
    return ended(ordered or Outcome.LOST, first)


def _after_run(
    cluster: Cluster, job: Job, now: Millis, end: d.EndRun, endings: set[Ending]
) -> d.Decision:
    code, why = end.exit_code, end.why
    may_run_again = job.request.requeue or endings <= {Ending.WITHDRAWN, Ending.LAUNCH_FAILED}
    has_retries = job.failures < job.request.retries
    match end.outcome:
        case _ if end.is_failure and job.failures <= job.request.retries:
            return _retry(cluster, job, now, end)
        case _ if end.is_failure:
            return d.Finish(job.id, JobState.FAILED, code or None, why)
        case Outcome.FINISHED:
            return d.Finish(job.id, JobState.SUCCEEDED, code, why)
        case Outcome.CANCELLED:
            return d.Finish(job.id, JobState.CANCELLED, code or None, why)
        case Outcome.WARNED:
            continues = c.ContinuesAfterWarning(job.warned_runs, MAX_WARNED_RUNS)
            return d.Requeue(job.id, now, c.then(why, continues))
        case Outcome.REQUEUED:
            return d.Requeue(job.id, now, why)
        case Outcome.PREEMPTED if may_run_again:
            return d.Requeue(job.id, now, why)
        case Outcome.LOST if may_run_again or has_retries:
            return d.Requeue(job.id, job.queued_since, c.then(why, c.KeepsItsPlace()))
        case Outcome.LAUNCH_FAILED if may_run_again or has_retries:
            has_launched = bool(endings & launch_failures.LAUNCHED)
            return launch_failures.after_failure(cluster, now, job, end, has_launched)
    return d.Finish(job.id, JobState.CANCELLED, code or None, c.then(why, c.NoRequeue()))


def _retry(cluster: Cluster, job: Job, now: Millis, end: d.EndRun) -> d.Defer:
    pause = cluster.config.policy.scaled(min(FIRST_RETRY << job.failures - 1, LONGEST_RETRY))
    why = c.then(end.why, c.Retrying(job.failures, job.request.retries, pause))
    avoid = launch_failures.hosts_to_avoid(cluster, job, job.failed_on)
    avoid = avoid or launch_failures.hosts_to_avoid(cluster, job, [end.host])
    return d.Defer(job.id, now + pause, why, avoid)


def _sick_hosts(cluster: Cluster, job: Job, end: d.EndRun) -> list[Host]:
    """Those that may have made the run fail. An agent checks its host before it reports that."""
    if end.outcome is Outcome.LAUNCH_FAILED:
        return [host] if (host := cluster.hosts[end.host]).is_sick else []
    hosts = [cluster.hosts[name] for name in job.running.hosts] if end.is_failure else []
    return [host for host in hosts if host.fails_checks]


def _close_sick_hosts(
    cluster: Cluster, job: Job, now: Millis, sick: list[Host]
) -> Iterator[d.Decision]:
    """A sick host that has failed a run takes no more, however many hosts are out already."""
    for host in sick:
        yield from suspect(cluster, host, now + time_to_compare(cluster, host))
    name = sick[0].spec.name
    fell_sick_during_run = sick[0].fails_checks and sick[0].sick_since > job.running.start
    if fell_sick_during_run and not job.running.blamed and name not in job.blamed_for:
        yield d.Blame(job.id, job.runs, name, c.HostFellSick(name))
