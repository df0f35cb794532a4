"""`tenure shell`: attaches to a named shell, which it first starts or restores if need be."""

import os
import time
from argparse import ArgumentParser, Namespace
from functools import partial

from tenure.schemas.errors import BadInput, Unavailable
from tenure.schemas.http.exec import PLAIN_TERMINAL, SAVE_EVERY, ShellView, find_shell_name_fault
from tenure.schemas.http.jobs import JobView
from tenure.schemas.jobs import JobState
from tenure.schemas.options.declarations import FLAGS
from tenure.services.cli.commands.arguments import add_json, duration
from tenure.services.cli.commands.interactive.console import Console, has_terminal, terminal_size
from tenure.services.cli.commands.interactive.forwarding import Forwarder, add_forwarding
from tenure.services.cli.commands.jobs import submitting
from tenure.services.cli.commands.jobs.job_flags import NOTATION, add_job_flags, given_in
from tenure.services.cli.output.phrases import format_time, status_line
from tenure.services.cli.output.tables import print_table
from tenure.services.cli.output.terminal import note, print_json
from tenure.services.client.exec.client import ExecClient, ShellClient
from tenure.services.client.exec.process import Disconnected
from tenure.services.client.submission import prepare

USUAL_NAME = "main"


def configure_shell(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [NAME] [FLAGS]"
    parser.epilog = (
        "Ctrl-\\ detaches. A shell that is preempted, or started again, comes back with the files "
        "in $TENURE_WORKSPACE, its folder, exported variables, history and scrollback. "
        f"Its programs and their memory are not kept. {NOTATION}"
    )
    add = parser.add_argument
    add("shell", nargs="?", metavar="NAME", help=f"which of your shells (default: {USUAL_NAME})")
    add_forwarding(parser)
    add("--save-every", type=duration, metavar="D", help="how often it is saved (default: 1m)")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--detach", action="store_true", help="start it, print its job's id, and return")
    instead("--list", action="store_true", help="list your shells")
    instead("--forget", action="store_true", help="delete what is saved of it")
    add_json(parser, "with --list, print JSON")
    add_job_flags(parser, only={name for name, option in FLAGS.items() if option.for_shells})


def run_shell(args: Namespace) -> int:
    name, client = USUAL_NAME if args.shell is None else args.shell, ShellClient(on_outage=note)
    if fault := find_shell_name_fault(name):
        raise BadInput(fault)
    if args.list:
        (print_json if args.json else _print_shells)(client.shells())
    elif args.forget:
        if args.shell is None:
            raise BadInput("--forget deletes a workspace, so name it: tenure shell --forget NAME")
        note(f"the shell {client.forget_shell(name).name} is deleted")
    elif args.detach:
        print(_running(client, name, args) or _submit(name, args))
    elif has_terminal():
        return _attach(client, name, args)
    else:
        raise BadInput("a shell needs a terminal. In a script use --detach, or `tenure run`.")
    return 0


def _attach(client: ShellClient, name: str, args: Namespace) -> int:
    forwarders = [Forwarder(pair) for pair in args.ports or ()]
    found = _running(client, name, args)
    job = found or _submit(name, args)
    for forwarder in forwarders:
        forwarder.start(partial(client.connect, job))
    follower = ShellAttacher(client, job)
    try:
        ended = follower.follow()
    except KeyboardInterrupt:
        if not (found or follower.seen):
            note(status_line(client.cancel(job)))
            raise
        ended = None
    if ended is None:
        note(f"detached. Job {job} keeps its GPUs: `tenure shell {name}` attaches again.")
        return 0
    if follower.seen is None:
        for line in client.output(job).splitlines():  # It says why it could not start.
            note(line)
    if ended.state is not JobState.SUCCEEDED:
        note(status_line(ended))
    return 0 if ended.state is JobState.SUCCEEDED else ended.exit_code or 1


def _running(client: ShellClient, name: str, args: Namespace) -> int | None:
    job = next((shell.job for shell in client.shells() if shell.name == name), None)
    if job and (given_in(args) or args.save_every is not None):
        note(f"warning: the shell {name} is job {job} already, and keeps the flags that it has.")
    return job


def _submit(name: str, args: Namespace) -> int:
    saving = {} if args.save_every is None else {SAVE_EVERY: str(args.save_every)}
    submission = prepare(
        ["bash"],
        shell=name,
        name=f"shell {name}",
        first_host_only=True,
        environment=os.environ | saving,
        **given_in(args),
    )
    return submitting.submit(submission).id


def _print_shells(shells: list[ShellView]) -> None:
    if not shells:
        return note("you have no shell. `tenure shell NAME --gpus 1` starts one.")
    return print_table(["NAME", ">JOB", "SAVED", "KEPT UNTIL", ">STORED MB"], map(_row, shells))


def _row(shell: ShellView) -> list[object]:
    saved, until = (moment and format_time(moment) for moment in (shell.saved, shell.kept_until))
    return [shell.name, shell.job, saved, until, f"{shell.stored_bytes / 2**20:.1f}"]


DETACH_KEY = b"\x1c"  # Ctrl-\
FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS = 0.05, 1.0
REASON_SECONDS = 10  # A reason holds times and places, which change by the second.


class ShellAttacher:
    def __init__(self, client: ExecClient, job: int) -> None:
        self.seen: tuple[int, int] | None = None  # the run, and the offset in its output
        self._client = client
        self._job = job
        self._closed_run = 0
        self._pause = FIRST_LOOK_SECONDS
        self._said, self._said_at = "", -float("inf")

    def follow(self) -> JobView | None:
        """The job once it has ended, or None if the person detaches."""
        while True:
            try:
                job = self._client.job(self._job)
                if job.ended is not None:
                    return job
                if job.state is JobState.QUEUED:
                    self._say(status_line(job))
                elif job.run > self._closed_run and self._attend():
                    return None
            except Unavailable:
                self._say("the shell is out of reach. Still trying; Ctrl-C leaves it running.")
            time.sleep(self._pause)
            self._pause = min(1.5 * self._pause, LONGEST_LOOK_SECONDS)

    def _attend(self) -> bool:
        """Whether the person detached."""
        try:
            entered = self._client.attach(self._job, terminal_size(), self.seen)
        except BadInput as refusal:  # The run has just ended, as the next look will show.
            if self._pause == LONGEST_LOOK_SECONDS:
                self._say(str(refusal))
            return False
        self._pause, self._said, self._said_at = FIRST_LOOK_SECONDS, "", -float("inf")
        console = Console(entered, raw=True, detach_key=DETACH_KEY)
        try:
            console.run()
            self._closed_run = entered.run
        except Disconnected:
            os.write(1, b"\r\n")
        self.seen = entered.run, entered.opened["offset"] + console.bytes_shown
        if console.has_detached or self._closed_run == entered.run:
            os.write(1, PLAIN_TERMINAL)
        return console.has_detached

    def _say(self, text: str) -> None:
        if text != self._said and time.monotonic() > self._said_at + REASON_SECONDS:
            self._said, self._said_at = text, time.monotonic()
            note(text)
