"""`tenure logs`: copies a job's standard output and standard error to this command's own."""

import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterable, Iterator
from itertools import chain

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.output import OutputChunk, OutputGap, OutputSize, Stream, describe_gap
from tenure.schemas.jobs import JobState
from tenure.schemas.units import MIB, format_size
from tenure.schemas.wording import first_few, plural
from tenure.services.cli.commands.arguments import connect, job_id, whole_number
from tenure.services.cli.output.lines import labelled_lines
from tenure.services.cli.output.phrases import status_line
from tenure.services.cli.output.terminal import note
from tenure.services.client import blocking
from tenure.services.client.calls.hosts import host_names
from tenure.services.client.calls.jobs import has_ended
from tenure.services.client.client import Client

MAX_GAP_WARNINGS = 10  # An array may have a gap in each of its tasks.


def configure_logs(parser: ArgumentParser) -> None:
    parser.epilog = "If any of the output is missing, it says why on standard error, and fails."
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("job", nargs="?", type=job_id, metavar="ID")
    which.add_argument("--sizes", action="store_true", help="list the jobs with the most output")
    parser.add_argument("-f", "--follow", action="store_true", help="follow until the job ends")
    parser.add_argument("--run", type=whole_number, metavar="N", help="only this run, from 1")
    parser.add_argument("--host", metavar="HOST", help="only this host, list or selector")
    meaning = "start at the last N lines of each host"
    parser.add_argument("-n", "--tail", type=whole_number, metavar="N", help=meaning)
    meaning = "start each line with the time at which it was written"
    parser.add_argument("-t", "--timestamps", action="store_true", help=meaning)
    meaning = "start each line with its host (default: for a gang, on a terminal)"
    parser.add_argument("--prefix", action=BooleanOptionalAction, help=meaning)
    meaning = "permanently delete the job's output; if it is still running, it stores no more"
    parser.add_argument("--delete", action="store_true", help=meaning)


def run_logs(args: Namespace) -> None:
    values = args.run, args.host, args.tail, args.prefix
    filters = args.follow or args.timestamps or any(each is not None for each in values)
    if (args.sizes and args.delete) or ((args.sizes or args.delete) and filters):
        raise BadInput("--sizes and --delete take no other flag. Give either one alone.")
    if args.sizes:
        _list_sizes()
    elif args.delete:
        deleted = connect().delete_output(args.job)
        print(f"deleted {_size(deleted)} of output of job {args.job}")
    else:
        _print_output(args)


class OutputPrinter:
    """Prints a job's output, and remembers whether any was missing."""

    def __init__(self, job: JobView) -> None:
        self._job = job
        self._gaps: set[OutputGap] = set()

    def write(self, chunks: Iterable[OutputChunk], name_hosts: bool = True) -> None:
        """A heading is printed only if there are several tasks, runs or hosts to tell apart."""
        job = self._job
        several = job.tasks or sum(len(run.hosts) if name_hosts else 1 for run in job.runs) > 1
        previous = None
        for chunk in chunks:
            source = chunk.task, chunk.run, f" on {chunk.host}" if name_hosts else ""
            if source != previous and (several or previous):
                task = "" if chunk.task is None else f"job {job.id}_{chunk.task}, "
                note(f"==> {task}run {chunk.run}{source[2]} <==")
            previous = source
            if file := sys.stderr if chunk.stream == Stream.STDERR else sys.stdout:
                file.buffer.write(chunk.data)
                file.buffer.flush()

    def warn_of_gap(self, gap: OutputGap) -> None:
        if gap not in self._gaps and len(self._gaps) < MAX_GAP_WARNINGS:
            name = self._job.id if self._job.tasks else self._job.reference
            note(f"warning: {describe_gap(name, gap)}")
        self._gaps.add(gap)

    def require_whole(self, remark: str = "") -> None:
        if self._gaps:
            gaps = plural(len(self._gaps), "gap")
            raise TenureError(f"the output is not whole: it has {gaps}. {remark}".strip())


def _print_output(args: Namespace) -> None:
    client = connect(patient=args.follow)
    job = client.job(args.job)
    if not job.tasks and (has_ended(job) or not args.follow):
        _check_filters(client, job, args.run, args.host)
    if not (job.runs or job.tasks) or (args.follow and job.state == JobState.QUEUED):
        note(status_line(job))
    printer = OutputPrinter(job)
    only = {"tail": args.tail, "run": args.run, "host": args.host}
    chunks: Iterator[OutputChunk] = client.logs(
        job.reference, follow=args.follow, times=args.timestamps, on_gap=printer.warn_of_gap, **only
    )
    if (first := next(chunks, None)) is not None:
        is_one_host = args.host == first.host
        by_default = args.prefix is None and not is_one_host and _is_terminal()
        prefix = args.prefix or (by_default and _is_gang(client, job, first))
        chunks = chain([first], chunks)
        if prefix or args.timestamps:
            chunks = labelled_lines(chunks, hosts=prefix, times=args.timestamps)
        printer.write(chunks, name_hosts=not prefix)
    printer.require_whole()


def _is_terminal() -> bool:
    """A pipe or a file gets the job's bytes and no others, unless a flag asks for more."""
    return bool(sys.stdout and sys.stderr) and sys.stdout.isatty() and sys.stderr.isatty()


def _is_gang(client: Client, job: JobView, first: OutputChunk) -> bool:
    """A job's hosts are known only once it has run. An array is judged by its first output."""
    if not job.runs:
        job = client.job(job.reference if first.task is None else f"{job.id}_{first.task}")
    return any(len(run.hosts) > 1 for run in job.runs)


def _list_sizes() -> None:
    from tenure.services.cli.output.tables import print_table  # `tenure run` does without it.

    rows = (
        (f"{each.array}_{each.array_index}" if each.array else each.job, each.user, _size(each))
        for each in connect().output_sizes()
    )
    print_table((">JOB", "USER", "SIZE"), rows)


def _size(output: OutputSize) -> str:
    return format_size(output.size // MIB) if output.size >= MIB else plural(output.size, "byte")


def _check_filters(client: Client, job: JobView, run: int | None, host: str | None) -> None:
    if run is not None and not 1 <= run <= job.run:
        raise BadInput(f"job {job.id} has had {plural(job.run, 'run')}, so there is no run {run}.")
    hosts = sorted({name for each in job.runs for name in each.hosts})
    if host is not None and set(blocking.run(host_names(client, host))).isdisjoint(hosts):
        raise BadInput(
            f"job {job.id} has not run on {host!r}. Its hosts: {first_few(hosts) or 'none'}."
        )
