"""`tenure cancel`, `hold`, `release`, `requeue`, `change` and `wait`: act on a list of jobs."""

import time
from argparse import ArgumentParser, Namespace

from tenure.schemas.errors import BadInput
from tenure.schemas.http.jobs import Changed, JobView
from tenure.schemas.jobs import JobState
from tenure.schemas.options.declarations import CHANGEABLE
from tenure.schemas.units import format_seconds
from tenure.schemas.wording import plural
from tenure.services.cli.commands.arguments import (
    RESTART_SECONDS,
    add_jobs,
    add_json,
    connect,
    duration,
    for_each,
)
from tenure.services.cli.commands.jobs.job_flags import NOTATION, add_job_flags, given_in
from tenure.services.cli.output.phrases import format_deadline, job_label, status_line
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.client.calls.jobs import has_ended
from tenure.services.client.client import Client
from tenure.services.client.errors import WaitTimeout

EXIT_TIMED_OUT = 124  # the same as timeout(1)


def configure_cancel(parser: ArgumentParser) -> None:
    add_jobs(parser)
    add_json(parser)


def run_cancel(args: Namespace) -> int:
    return for_each(args.jobs, connect().cancel, _describe_cancelled, args.json)


def _describe_cancelled(job: JobView) -> str:
    if job.state == JobState.RUNNING:
        return f"{job_label(job)} was told to stop, and has {format_seconds(job.grace)} to do so"
    if job.tasks and job.tasks[JobState.CANCELLED]:
        return f"{job_label(job)} has ended: {job.reason}"
    if job.state in (JobState.SUCCEEDED, JobState.FAILED):
        return f"{job_label(job)} had already {job.state}"
    return f"{job_label(job)} is cancelled"


def configure_hold(parser: ArgumentParser) -> None:
    parser.epilog = "A held job loses its age, and any start that it was promised."
    add_jobs(parser)
    add_json(parser)


def run_hold(args: Namespace) -> int:
    return for_each(args.jobs, connect().hold, _describe_held, args.json)


def _describe_held(job: JobView) -> str:
    held = f"array {job.id}'s waiting tasks are" if job.tasks else f"job {job.reference} is"
    return f"{held} held, until `tenure release {job.reference}`"


def configure_release(parser: ArgumentParser) -> None:
    add_jobs(parser)
    add_json(parser)


def run_release(args: Namespace) -> int:
    client = connect()

    def release(id: str) -> JobView:
        job = client.job(id)
        if not (job.held or job.tasks):
            note(f"job {id} is not held, so nothing changes.")
        return client.release(id)

    return for_each(args.jobs, release, status_line, args.json)


def configure_requeue(parser: ArgumentParser) -> None:
    add_jobs(parser)
    add_json(parser)


def run_requeue(args: Namespace) -> int:
    return for_each(args.jobs, connect().requeue, _describe_requeued, args.json)


def _describe_requeued(job: JobView) -> str:
    return f"{job_label(job)} has {format_seconds(job.grace)} to stop, and is then queued again"


def configure_change(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s ID... FLAGS"
    parser.epilog = (
        "A job that asks for more, or for another budget, loses its age and promised start. "
        "A running job can only have its --min-runtime and --time-limit lengthened. "
        "Both count from the start of its run. "
        f"--time-limit 0 removes the limit, and --label '' the labels. {NOTATION}"
    )
    add_jobs(parser)
    add_job_flags(parser, only=CHANGEABLE)
    add_json(parser)


def run_change(args: Namespace) -> int:
    if not (terms := given_in(args)):
        raise BadInput("there is nothing to change. Give a flag, as in --time-limit 2h.")
    client = connect()

    def change(id: str) -> Changed:
        changed = client.change(id, **terms)
        if changed.refusals:
            tasks = plural(len(changed.refusals), "task")
            note(f"warning: {tasks} could not be changed. The first: {changed.refusals[0]}")
        return changed

    return for_each(args.jobs, change, _describe_changed, args.json)


def _describe_changed(changed: Changed) -> str:
    job = changed.job
    if job.state == JobState.RUNNING and not job.tasks:
        return _describe_extended(job)
    costs = {"its age in the queue": changed.lost_age, "its promised start": changed.lost_promise}
    lost = " and ".join(cost for cost, is_lost in costs.items() if is_lost)
    cost = f"has lost {lost}" if lost else "keeps its age"
    extended = f"; {plural(changed.extended, 'running task')} extended" if changed.extended else ""
    return f"{job_label(job)} is changed, and {cost}{extended}"


def _describe_extended(job: JobView) -> str:
    limit = (
        f"a time limit of {format_seconds(job.time_limit)}" if job.time_limit else "no time limit"
    )
    terms = (
        f"{job_label(job)} has a minimum runtime of {format_seconds(job.min_runtime)} and {limit}"
    )
    if (until := job.runs[-1].protected_until) > time.time():
        return f"{terms}. It is protected until {format_deadline(until)}"
    return f"{terms}. Its run has lasted longer than that minimum, so it may be preempted"


def configure_wait(parser: ArgumentParser) -> None:
    add_jobs(parser)
    meaning = f"give up after this long, and exit with {EXIT_TIMED_OUT}"
    parser.add_argument("--timeout", type=duration, metavar="D", help=meaning)
    add_json(parser, "print the jobs as JSON at the end")


def run_wait(args: Namespace) -> int:
    deadline = None if args.timeout is None else time.monotonic() + args.timeout
    client = connect()
    client.whoami(patience=RESTART_SECONDS if args.timeout is None else args.timeout)
    # Every job is looked up first, so that a mistyped id is reported now and not in hours.
    jobs = [client.job(job) for job in dict.fromkeys(args.jobs)]
    jobs = [_wait_for_end(client, job, deadline) for job in jobs]
    if args.json:
        print_json(jobs)
    if not all(map(has_ended, jobs)):
        note(f"timed out after {format_seconds(args.timeout)}. The jobs go on.")
        return EXIT_TIMED_OUT
    return int(any(job.state != JobState.SUCCEEDED for job in jobs))


def _wait_for_end(client: Client, job: JobView, deadline: float | None) -> JobView:
    if not has_ended(job):
        try:
            job = client.wait(job.reference, deadline and max(0, deadline - time.monotonic()))
        except WaitTimeout:
            job = client.job(job.reference)
    if job.state != JobState.SUCCEEDED:
        note(status_line(job))
    return job
