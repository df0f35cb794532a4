"""`tenure ssh-config` prints what makes OpenSSH reach jobs, and `tenure ssh-proxy` carries that."""

import os
import re
import shlex
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from threading import Thread

from tenure.schemas.errors import BadInput, TenureError
from tenure.schemas.http.exec_stream import CHUNK_BYTES
from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.protocol import Conflict, NotFound
from tenure.schemas.jobs import JobState
from tenure.schemas.notation import is_job_name
from tenure.schemas.system.retry import backoff
from tenure.schemas.wording import printable
from tenure.services.cli.output.phrases import status_line
from tenure.services.cli.output.terminal import note
from tenure.services.client.calls.jobs import has_ended
from tenure.services.client.exec.process import Disconnected, RemoteProcess
from tenure.services.client.exec.terminal import write_all
from tenure.services.client.exec_client import ShellClient

LONGEST_POLL_SECONDS = 1.0
REPORT_SECONDS = 30  # A waiting job's reason changes by the second, so it is shown this seldom.

# The server makes a new host key for each connection, so there is none to remember or to check.
# The proxy has checked the API's certificate instead. The log level hides "Permanently added".
# An older ssh passes any name on to the shell, so one that could end the quotes must not match.
CONFIG = """
# Tenure: ssh NAME.{domain}, where NAME is a shell, a job's name or its id.
Host *.{domain} "!*'*"
    ProxyCommand {proxy} -- '%n'
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR"""


def configure_ssh_config(parser: ArgumentParser) -> None:
    parser.epilog = "Run `tenure ssh-config >> ~/.ssh/config` once, and then `ssh NAME.tenure`."
    meaning = "how its hosts' names end, if you use several clusters (default: tenure)"
    parser.add_argument("--domain", type=_domain, default="tenure", metavar="WORD", help=meaning)


def _domain(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,62}", text):
        raise ArgumentTypeError(f"{text!r} is not one word of a-z, 0-9 and '-', such as lab.")
    return text


def run_ssh_config(args: Namespace) -> None:
    """An editor starts ssh without this terminal's PATH and variables, so the text has them."""
    settings = [f"TENURE_URL={url}"] if (url := os.environ.get("TENURE_URL")) else []
    for name in ("TENURE_HOME", "TENURE_CA_FILE"):
        if path := os.environ.get(name):
            settings.append(f"{name}={Path(path).expanduser().absolute()}")
    command = [sys.executable, "-E", "-P", "-m", "tenure.services.cli", "ssh-proxy"]
    proxy = shlex.join(["env", *settings, *command] if settings else command)
    print(CONFIG.format(domain=args.domain, proxy=proxy.replace("%", "%%")))
    if os.environ.get("TENURE_TOKEN"):
        note(
            "note: your token is left out. Where TENURE_TOKEN is not set, ssh needs `tenure login`."
        )


def configure_ssh_proxy(parser: ArgumentParser) -> None:
    parser.add_argument("address", metavar="NAME[+HOST].DOMAIN", help="as it was given to ssh")


def run_ssh_proxy(args: Namespace) -> int:
    name, _, host = args.address.rsplit(".", 1)[0].partition("+")
    if not name:
        raise BadInput(f"{args.address!r} names no job. Write it like work.tenure or 812.tenure.")
    client = ShellClient(on_outage=note)
    job = _find(client, name)
    with _connect(client, job, host or None) as server:
        Thread(target=_forward_input, args=(server,), daemon=True).start()
        try:
            for stream, data in server.output():
                write_all(stream, data)
        except Disconnected as fault:
            if server.is_closed_here:
                return 0
            _report_end(client, job, server.run, fault)
            return 1
    return server.wait()


def _find(client: ShellClient, name: str) -> JobView:
    """An id comes before a shell's name, and that before a job's."""
    shells = client.shells() if is_job_name(name) else []
    shell = next((shell for shell in shells if shell.name == name), None)
    try:
        job = client.job(shell.job if shell and shell.job else name)
    except NotFound:
        if not is_job_name(name):
            raise
        job = None
    if shell and (job is None or has_ended(job)):
        raise BadInput(
            f"the shell {name} is saved, but not running. "
            f"Start it with `tenure shell {name} --detach`, and flags such as --gpus 1."
        )
    if job is None:
        raise BadInput(
            f"you have no shell or job called {name[:64]!r}. "
            "See `tenure shell --list` and `tenure jobs --mine`."
        )
    if job.tasks:
        raise BadInput(f"{name} is an array. Name one of its tasks, as in {name}_0.")
    return job


def _connect(client: ShellClient, job: JobView, host: str | None) -> RemoteProcess:
    """Wait for a job that is queued. It is tried first, so that another's is refused at once."""
    pauses, report_at = backoff(longest=LONGEST_POLL_SECONDS, jitter=0), 0.0
    ssh = os.getppid()
    while os.getppid() == ssh:  # An editor that gives up kills only ssh.
        try:
            return client.ssh(job.reference, host=host)
        except Conflict:
            if job.state is not JobState.QUEUED:
                raise
        if job.held:
            raise BadInput(
                f"job {job.reference} is held. `tenure release {job.reference}` queues it."
            )
        if time.monotonic() >= report_at:
            report_at = time.monotonic() + REPORT_SECONDS
            note(f"waiting, since {status_line(job)}")
        time.sleep(next(pauses))
        job = client.job(job.reference)
    raise BrokenPipeError


def _forward_input(server: RemoteProcess) -> None:
    with suppress(OSError):
        while data := os.read(0, CHUNK_BYTES):
            server.write(data)
    server.close()


def _report_end(client: ShellClient, job: JobView, run: int, fault: Disconnected) -> None:
    """ssh itself says only that the connection closed. Its terminal may still be in raw mode."""
    text = str(fault)
    with suppress(TenureError):
        job = client.job(job.reference)
        if job.run != run or job.state is not JobState.RUNNING:
            text = f"run {run} is over, and {status_line(job)}"
    sys.stderr.write(f"\r\ntenure: {printable(text)}\r\n")
