"""`tenure run`: a job that behaves like a local command, in its output, exit code and Ctrl-C."""

import os
import signal
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from threading import Thread

from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.errors import TenureError, Unavailable
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import JobState, Outcome
from tenure.schemas.units import seconds
from tenure.schemas.wording import first_few
from tenure.services.cli.commands.arguments import connect
from tenure.services.cli.commands.jobs.logs import OutputPrinter
from tenure.services.cli.commands.jobs.submit import (
    add_submission_flags,
    submission_from,
    submit_job,
)
from tenure.services.cli.output.failures import describe_failure
from tenure.services.cli.output.phrases import format_deadline, status_line
from tenure.services.cli.output.terminal import note
from tenure.services.client.calls.jobs import Job
from tenure.services.client.client import Client

SIGNALS_THAT_CANCEL = (signal.SIGINT, signal.SIGTERM)
EXIT_BY_SIGNAL = 128  # A shell adds the signal's number to this.
LAST_REPORT_SECONDS = 5


def configure_run(parser: ArgumentParser) -> None:
    add_submission_flags(parser)


def run_run(args: Namespace) -> int:
    submission = submission_from(args)
    if _has_input():
        note("warning: a job's standard input is empty. To give it a file, use sh -c 'CMD < FILE'.")
    signals = _CancelOnSignal()
    job = Job(connect(), submit_job(submission))
    signals.watch(job)
    reporter = Thread(target=_report_progress, args=(job.accepted,), daemon=True)
    reporter.start()
    printer = OutputPrinter(job.accepted)
    try:
        printer.write(job.logs(follow=True, on_gap=printer.warn_of_gap))
    except BrokenPipeError:
        _cancel(job)  # A local command would die of SIGPIPE here.
        raise
    except OSError:
        note(f"job {job.id} is not cancelled, and `tenure logs {job.id} --follow` has its output.")
        raise
    ended = job.wait()
    reporter.join(LAST_REPORT_SECONDS)
    if ended.state != JobState.SUCCEEDED:
        _report_failed_gang(job, ended)
        note(status_line(ended))
    if code := signals.exit_code or _exit_code(ended):
        return code
    printer.require_whole("The job itself succeeded.")
    return 0


def _report_failed_gang(job: Job, ended: JobView) -> None:
    """One host's last lines have just been printed, but a gang's are mixed with each other."""
    if ended.state == JobState.FAILED and len(ended.last_hosts) > 1:
        with suppress(Unavailable):  # The job's exit code matters more.
            if failure := job.failure():
                for line in ("", *describe_failure(failure)):
                    note(line)


def _has_input() -> bool:
    """Whether data waits in a pipe or a file. It is left unread, as a shell loop may need it."""
    with suppress(OSError, ImportError):  # Only Unix can tell.
        import fcntl
        import termios

        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


class _CancelOnSignal:
    """The first signal cancels the job, as soon as it has an id. A second ends this command."""

    def __init__(self) -> None:
        self.exit_code = 0
        self._job: Job | None = None
        for number in SIGNALS_THAT_CANCEL:
            signal.signal(number, self._handle)

    def watch(self, job: Job) -> None:
        self._job = job
        if self.exit_code:
            _cancel(job)

    def _handle(self, number: int, _: object) -> None:
        if self.exit_code:
            raise KeyboardInterrupt
        self.exit_code = EXIT_BY_SIGNAL + number
        if self._job is not None:
            _cancel(self._job)


def _cancel(job: Job) -> None:
    try:
        state = job.cancel().state
    except Unavailable as error:
        remedy = f"Job {job.id} may go on: end it with `tenure cancel {job.id}`."
        raise Unavailable(f"{error} {remedy}") from error
    if state == JobState.RUNNING:
        note(f"job {job.id} was told to stop. Press Ctrl-C again to leave without waiting.")


def _report_progress(job: JobView) -> None:
    """Report the scheduler's decisions about the job, other than an immediate start."""
    if job.state == JobState.QUEUED:
        note(status_line(job))
    if job.tasks:  # Reporting on every task of an array would be too much.
        return
    # The main thread meets the same outages and errors, and reports them.
    client, warned = Client(on_outage=lambda _: None), False
    with suppress(TenureError):
        for published in client.decisions(job=job.id, follow=True):
            if text := _describe(published.decision, job):
                note(f"job {job.id} {text}")
            is_restart = isinstance(published.decision, d.Place) and published.decision.run > 1
            if is_restart and not warned and (warning := client.job(job.id).warning):
                note(f"warning: job {job.id} has been restarted. {warning}")
                warned = True


def _describe(decision: d.Decision, accepted: JobView) -> str | None:
    waited = accepted.state == JobState.QUEUED
    match decision:
        case d.Place(run=run, members=members) if waited or run > 1:
            return f"starts run {run} on {first_few([member.host for member in members])}"
        case d.Reserve(start_by=start_by) if seconds(start_by) != accepted.start_by:
            return f"starts by {format_deadline(seconds(start_by))}"
        case d.Unreserve(reason=reason):
            return f"has lost its reservation: {reason}"
        case d.Stop(outcome=Outcome.PREEMPTED | Outcome.REQUEUED, reason=reason):
            return f"is told to stop: {reason}"
        case d.NoteQuiet(why=c.ProgressStopped() | c.SomeGpusIdle() as why):
            return f"may hang: {why}"
        case d.NoteQuiet(why=c.NoLongerQuiet()):
            return "no longer seems to hang"
        case d.LetIn(reason=reason) if waited:
            return f"joins the queue: {reason}"
        case d.Preempt(reason=reason) | d.Hold(reason=reason):
            return f"is {reason}"
        case d.Amend(reason=reason) | d.Extend(reason=reason) | d.ChangeWait(reason=reason):
            return f"was {reason}"
        case d.Requeue(why=c.Preempted() | c.Requested(kind=c.RequestKind.REQUEUED)):
            return "is queued again"
        case d.Requeue(why=c.CauseChain(causes=(c.Preempted(), *rest))):
            return f"is queued again: {c.CauseChain(tuple(rest))}"
        case d.DropImage(reason=reason):
            return f"has lost its suspended run: {reason}"
        case d.Requeue(reason=reason) | d.Defer(reason=reason):
            return f"is queued again: {reason}"
    return None


def _exit_code(job: JobView) -> int:
    """A job that was stopped has not succeeded, even if it exited with 0."""
    if job.state == JobState.SUCCEEDED:
        return 0
    code = job.exit_code or 1
    return EXIT_BY_SIGNAL - code if code < 0 else code
