"""What a host remembers for its idle checks: their results, and how people's runs ended there."""

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import CheckResult, Host, RunResult
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.decisions import CheckOutcome
from tenure.schemas.jobs import Outcome

PEOPLE_REMEMBERED = 32  # by each host


def begin_round(cluster: Cluster, host: Host, why: c.HostCause) -> None:
    """It runs every check again, unless it only helps another host and has passed lately."""
    long_ago = cluster.time - cluster.config.health.comparison_window
    results = host.check_results.items() if isinstance(why, c.NeededForCheck) else ()
    host.check_results = {
        command: result
        for command, result in results
        if result.outcome is CheckOutcome.PASSED and result.time > long_ago
    }


def end_check(cluster: Cluster, host: Host, end: d.EndCheck) -> None:
    host.has_passed_its_part = end.outcome is CheckOutcome.PART_PASSED
    if host.has_passed_its_part:
        return
    host.check = None
    if end.outcome is CheckOutcome.VOID:
        return
    checks = cluster.config.health.all_idle_checks
    command = next(check.command for check in checks if check.name == end.check)
    failed_with: tuple[str, ...] = ()
    if end.outcome is CheckOutcome.FAILED and (failure := end.why.find(c.CheckFailed)):
        before = host.check_results.get(command)
        failed_with = (*(before.failed_with if before else ()), failure.peer)
    host.check_results[command] = CheckResult(end.outcome, cluster.time, end.why, failed_with)


def forget_removed_checks(cluster: Cluster) -> None:
    commands = {check.command for check in cluster.config.health.all_idle_checks}
    for host in cluster.hosts.values():
        for command in host.check_results.keys() - commands:
            del host.check_results[command]


def note_end_of_run(cluster: Cluster, job: Job, end: d.EndRun) -> None:
    """A gang's failure counts only on the host that failed first. Lack of memory is the job's."""
    exited, user = end.why.find(c.Exited), job.request.user
    counts = end.outcome is Outcome.FINISHED and not (exited and exited.out_of_memory)
    for name in job.running.hosts:
        host = cluster.hosts[name]
        host.changed_at = cluster.time
        if not counts or (end.is_failure and name != end.host):
            continue
        runs = host.latest_runs
        runs.pop(user, None)
        runs[user] = RunResult(cluster.time, end.is_failure)
        if len(runs) > PEOPLE_REMEMBERED:
            del runs[next(iter(runs))]
        if not end.is_failure:
            host.failing_jobs = None
