"""`tenure logs`: a job's bytes on standard output, and where they came from on standard error."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from tenure.schemas.api import JobView, OutputChunk
from tenure.schemas.errors import BadInput
from tenure.schemas.jobs import JobState
from tenure.schemas.units import first_few, plural
from tenure.services.cli.flags import connect, identifier, job_id
from tenure.services.cli.phrases import status_line
from tenure.services.cli.terminal import note
from tenure.services.client.job_calls import has_ended


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("job", type=job_id, metavar="ID")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    parser.add_argument("--run", type=identifier, metavar="N", help="only this run, from 1")
    parser.add_argument("--host", metavar="HOST", help="only this host")


def run(args: Namespace) -> None:
    client = connect(patient=args.follow)
    job = client.job(args.job)
    if not job.tasks and (has_ended(job) or not args.follow):
        _check_filters(job, args.run, args.host)
    if not (job.runs or job.tasks) or (args.follow and job.state == JobState.QUEUED):
        note(status_line(job))
    chunks = (
        chunk
        for chunk in client.logs(job.reference, follow=args.follow)
        if args.run in (None, chunk.run) and args.host in (None, chunk.host)
    )
    copy_output(chunks, job)


def copy_output(chunks: Iterable[OutputChunk], job: JobView) -> None:
    """Headings appear only once there is more than one task, run or host to tell apart."""
    several = job.tasks or sum(len(run.hosts) for run in job.runs) > 1
    previous = None
    for chunk in chunks:
        source = chunk.task, chunk.run, chunk.host
        if source != previous and (several or previous):
            task = "" if chunk.task is None else f"job {job.id}_{chunk.task}, "
            note(f"==> {task}run {chunk.run} on {chunk.host} <==")
        previous = source
        sys.stdout.buffer.write(chunk.data)
        sys.stdout.buffer.flush()


def _check_filters(job: JobView, run: int | None, host: str | None) -> None:
    if run is not None and not 1 <= run <= job.run:
        raise BadInput(f"job {job.id} has had {plural(job.run, 'run')}, so there is no run {run}.")
    hosts = sorted({name for each in job.runs for name in each.hosts})
    if host is not None and host not in hosts:
        raise BadInput(
            f"job {job.id} has not run on {host!r}. Its hosts: {first_few(hosts) or 'none'}."
        )
