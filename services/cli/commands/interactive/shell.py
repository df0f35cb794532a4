"""`tenure shell`: attaches to a named shell, which it first starts or restores if need be."""

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.exec import PLAIN_TERMINAL, SAVE_EVERY, ShellView, find_shell_name_fault
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import JobState
from tenure.schemas.options.declarations import FLAGS
from tenure.schemas.system.retry import backoff
from tenure.services.cli.commands.arguments import add_json, duration
from tenure.services.cli.commands.interactive.console import Console, has_terminal
from tenure.services.cli.commands.interactive.forwarding import Forwarder, add_forwarding
from tenure.services.cli.commands.jobs.job_flags import NOTATION, add_job_flags, given_in
from tenure.services.cli.commands.jobs.submit import submit_job
from tenure.services.cli.output.phrases import format_time, status_line
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_result
from tenure.services.client.exec.process import Disconnected
from tenure.services.client.exec.terminal import terminal_size
from tenure.services.client.exec_client import ExecClient, ShellClient
from tenure.services.client.submission import prepare

DEFAULT_NAME = "main"
DETACH_KEY = b"\x1c"  # Ctrl-\
LONGEST_POLL_SECONDS = 1.0
REPORT_SECONDS = 10  # A waiting job's reason changes by the second, so it is shown this seldom.


def configure_shell(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [NAME] [FLAGS]"
    parser.epilog = (
        "Ctrl-\\ detaches. A shell that is preempted, or started again, comes back with the files "
        "in $TENURE_WORKSPACE, its folder, exported variables, history and scrollback. "
        f"Its programs and their memory are kept only where a host can suspend it. {NOTATION}"
    )
    add = parser.add_argument
    add("shell", nargs="?", metavar="NAME", help=f"which of your shells (default: {DEFAULT_NAME})")
    add_forwarding(parser)
    add("--save-every", type=duration, metavar="D", help="how often it is saved (default: 1m)")
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--detach", action="store_true", help="start it, print its job's id, and return")
    add_mode("--list", action="store_true", help="list your shells")
    add_mode("--forget", action="store_true", help="delete its saved files and history")
    add_json(parser, "with --list, print JSON")
    add_job_flags(parser, only={name for name, option in FLAGS.items() if option.for_shells})


def run_shell(args: Namespace) -> int:
    name, client = DEFAULT_NAME if args.shell is None else args.shell, ShellClient(on_outage=note)
    if fault := find_shell_name_fault(name):
        raise BadInput(fault)
    if args.list:
        if_empty = "you have no shell. `tenure shell NAME --gpus 1` starts one."
        print_result(client.shells(), args.json, _print_shells, if_empty)
    elif args.forget:
        if args.shell is None:
            raise BadInput("--forget deletes a workspace, so name it: tenure shell --forget NAME")
        note(f"the shell {client.forget_shell(name).name} is deleted")
    elif args.detach:
        print(_running_job(client, name, args) or _submit(name, args))
    elif has_terminal():
        return _attach(client, name, args)
    else:
        raise BadInput("a shell needs a terminal. In a script use --detach, or `tenure run`.")
    return 0


def _attach(client: ShellClient, name: str, args: Namespace) -> int:
    forwarders = [Forwarder(pair) for pair in args.ports or ()]
    existing = _running_job(client, name, args)
    job = existing or _submit(name, args)
    for forwarder in forwarders:
        forwarder.start(partial(client.connect, job))
    attacher = ShellAttacher(client, job)
    try:
        ended = attacher.follow()
    except KeyboardInterrupt:
        if not (existing or attacher.position):
            note(status_line(client.cancel(job)))
            raise
        ended = None
    if ended is None:
        note(f"detached. Job {job} keeps its GPUs: `tenure shell {name}` attaches again.")
        return 0
    if attacher.position is None:
        for line in client.output(job).splitlines():  # Its output says why it could not start.
            note(line)
    if ended.state is not JobState.SUCCEEDED:
        note(status_line(ended))
    return 0 if ended.state is JobState.SUCCEEDED else ended.exit_code or 1


def _running_job(client: ShellClient, name: str, args: Namespace) -> int | None:
    job = next((shell.job for shell in client.shells() if shell.name == name), None)
    if job and (given_in(args) or args.save_every is not None):
        note(f"warning: the shell {name} is already job {job}, and keeps the flags that it has.")
    return job


def _submit(name: str, args: Namespace) -> int:
    saving = {} if args.save_every is None else {SAVE_EVERY: str(args.save_every)}
    submission = prepare(
        ["bash"],
        shell=name,
        name=f"shell {name}",
        first_host_only=True,
        environment=saving if args.clean_env else os.environ | saving,
        **given_in(args),
    )
    return submit_job(submission).id


def _print_shells(shells: list[ShellView]) -> None:
    print_table(["NAME", ">JOB", "SAVED", "KEPT UNTIL", ">STORED MB"], map(_shell_row, shells))


def _shell_row(shell: ShellView) -> list[object]:
    saved, until = (moment and format_time(moment) for moment in (shell.saved, shell.kept_until))
    return [shell.name, shell.job, saved, until, f"{shell.stored_bytes / 2**20:.1f}"]


class ShellAttacher:
    """Keeps the terminal attached to a shell through waits, outages and moves to other hosts."""

    def __init__(self, client: ExecClient, job: int) -> None:
        self.position: tuple[int, int] | None = None  # the run, and how much of its output is shown
        self._client = client
        self._job = job
        self._last_closed_run = 0
        self._reset_polling()

    def follow(self) -> JobView | None:
        """Return the job once it has ended, or None if the person detaches."""
        while True:
            try:
                job = self._client.job(self._job)
                if job.ended is not None:
                    return job
                if job.state is JobState.QUEUED:
                    self._report(status_line(job))
                elif job.run > self._last_closed_run and self._attach():
                    return None
            except Unavailable:
                self._report("the shell is out of reach. Still trying; Ctrl-C leaves it running.")
            self._pause = next(self._pauses)
            time.sleep(self._pause)

    def _attach(self) -> bool:
        """Show the current run until its session ends. Return whether the person detached."""
        try:
            session = self._client.attach(self._job, terminal_size(), self.position)
        except BadInput as refusal:
            # Usually the run has just ended, so only a refusal that persists is reported.
            if self._pause == LONGEST_POLL_SECONDS:
                self._report(str(refusal))
            return False
        self._reset_polling()
        console = Console(session, raw=True, detach_key=DETACH_KEY)
        try:
            console.run()
            self._last_closed_run = session.run
        except Disconnected:
            os.write(1, b"\r\n")
        self.position = session.run, session.opened["offset"] + console.bytes_shown
        if console.has_detached or self._last_closed_run == session.run:
            os.write(1, PLAIN_TERMINAL)
        return console.has_detached

    def _reset_polling(self) -> None:
        self._pause = 0.0
        self._pauses: Iterator[float] = backoff(longest=LONGEST_POLL_SECONDS, jitter=0)
        self._reported, self._reported_at = "", -float("inf")

    def _report(self, text: str) -> None:
        if text != self._reported and time.monotonic() > self._reported_at + REPORT_SECONDS:
            self._reported, self._reported_at = text, time.monotonic()
            note(text)
