"""Finds the subcommand, loads only its module, runs it, and turns its errors into messages."""

import argparse
import errno
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenure.schemas.errors import TenureError
from tenure.services.cli.output.terminal import as_sentence, note
from tenure.services.client.loading import load_command


class Subcommand(NamedTuple):
    """`module`, in `commands`, defines `configure_NAME(parser)` and `run_NAME(args)`.

    A command that has only actions, such as `tenure token create`, needs no `run_NAME`.
    """

    module: str
    summary: str


# fmt: off
SECTIONS = {
    "Jobs": {
        "submit":     Subcommand("jobs.submit", "queue a job and print its id"),
        "run":        Subcommand("jobs.run", "queue a job, show its output and exit with its code"),
        "jobs":       Subcommand("jobs.status", "list queued and running jobs"),
        "job":        Subcommand("jobs.status", "show one job and its runs"),
        "why":        Subcommand("jobs.status", "say why a job waits, and how to start sooner"),
        "logs":       Subcommand("jobs.logs", "show a job's output"),
        "fetch":      Subcommand("jobs.fetch", "copy a job's results to this machine"),
        "snapshot":   Subcommand("jobs.snapshot", "list and delete your stored snapshots"),
        "wait":       Subcommand("jobs.control", "wait for jobs to end; exit 0 if all succeeded"),
        "endpoint":   Subcommand("jobs.endpoint", "wait for a job's named port, and print it"),
        "cancel":     Subcommand("jobs.control", "cancel jobs"),
        "hold":       Subcommand("jobs.control", "keep waiting jobs from starting"),
        "release":    Subcommand("jobs.control", "let held jobs start again"),
        "requeue":    Subcommand("jobs.control", "stop running jobs and queue them again"),
        "rerun":      Subcommand("jobs.rerun", "submit a job again, or an array's failed tasks"),
        "change":     Subcommand("jobs.control", "change the options of waiting jobs"),
    },
    "Interactive work": {
        "shell":      Subcommand("interactive.shell", "open a shell that survives preemption"),
        "exec":       Subcommand("interactive.exec", "run a command inside your running job"),
        "forward":    Subcommand("interactive.exec", "forward local ports to your running job"),
        "ssh-config": Subcommand("interactive.ssh", "let ssh, scp, rsync and editors reach jobs"),
        "ssh-proxy":  Subcommand("interactive.ssh", "carry one ssh connection; ssh starts it"),
    },
    "Budgets and reports": {
        "budgets":    Subcommand("budgets.budget", "show each budget's share and use"),
        "budget":     Subcommand("budgets.budget", "create, change, move and close budgets"),
        "people":     Subcommand("budgets.people", "import, list and remove people"),
        "apply":      Subcommand("budgets.apply", "preview and apply an edited cluster.toml"),
        "seed":       Subcommand("budgets.seed", "load past usage into a new cluster"),
        "usage":      Subcommand("reports", "show how jobs, users and budgets used their GPUs"),
        "report":     Subcommand("reports", "show availability, occupancy, impact and utilization"),
    },
    "Hosts": {
        "hosts":      Subcommand("hosts", "list the hosts, or remove retired ones"),
        "pools":      Subcommand("hosts", "list the pools, with their tiers and spending"),
        "drain":      Subcommand("hosts", "empty hosts as their runs' protection ends"),
        "undrain":    Subcommand("hosts", "return drained or broken hosts to service"),
        "reclaim":    Subcommand("hosts", "report that a cloud provider is taking hosts back"),
    },
    "Access and set-up": {
        "login":      Subcommand("access", "sign in, and save the address and your token"),
        "logout":     Subcommand("access", "forget the saved address and token"),
        "token":      Subcommand("access", "create, list and revoke tokens"),
        "secret":     Subcommand("secrets", "set, list and remove secrets for your jobs"),
        "notify":     Subcommand("secrets", "get mail or chat messages about your jobs"),
        "dashboard":  Subcommand("access", "print a link that signs in to the dashboard"),
        "slurm":      Subcommand("install", "install sbatch, srun and Slurm's other commands"),
        "completion": Subcommand("install", "print a completion script for bash or zsh"),
    },
    "Running a cluster": {
        "demo":       Subcommand("demo.command", "watch two teams compete on a pretend cluster"),
        "up":         Subcommand("cluster.up", "run a whole cluster in the foreground"),
        "serve":      Subcommand("cluster.serve", "run one service of a cluster"),
        "agent":      Subcommand("cluster.agent", "join this machine to a cluster"),
        "recipes":    Subcommand("cluster.recipes", "write out the systemd units, ACLs and alerts"),
        "doctor":     Subcommand("doctor.command", "find set-up mistakes and damage"),
        "accept":     Subcommand("accept.command", "try this machine's GPUs, and print a report"),
        "key":        Subcommand("cluster.key", "add and rotate the keys that encrypt secrets"),
        "rebuild":    Subcommand("cluster.rebuild", "rebuild the SQL tables from the journal"),
    },
    "The journal": {
        "decisions":  Subcommand("journal.decisions", "show what the scheduler decided, and why"),
        "audit":      Subcommand("journal.audit", "verify, read, export and import the journal"),
    },
    "Simulation": {
        "workload":   Subcommand("simulation.simulate", "write a synthetic lab to simulate"),
        "import":     Subcommand("simulation.importing", "turn a job history into a trace"),
        "simulate":   Subcommand("simulation.simulate", "run a trace through the scheduler"),
        "compare":    Subcommand("simulation.compare", "compare policies or budgets on one trace"),
        "stability":  Subcommand("simulation.stability", "test if a policy starves any job width"),
    },
}
# fmt: on
COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}

# These are the codes by which a shell reports a death by SIGINT and by SIGPIPE.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

_SECRET_ARGUMENT = rb"(?:(?<=\0--token[=\0])|(?<=\0--database[=\0]))[^\0]+"
_ARG_START = 45  # field 48 of /proc/PID/stat, as an index into the fields after the program's name


def main(argv: Sequence[str] | None = None) -> int:
    _hide_secrets()
    _prepare_output()
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except TenureError as error:
        for line in f"error: {error}".split("\n"):
            note(line)
        return 1
    except MemoryError:
        note("error: this command ran out of memory. Give it less input, or a larger machine.")
        return 1
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return EXIT_BROKEN_PIPE
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        _discard_output()
        note(f"error: cannot write {error.filename or 'the output'}: {error.strerror}. Make room.")
        return 1
    return code


def configure_command(name: str, parser: argparse.ArgumentParser) -> None:
    """Load the command's module, add its arguments, and make `run_command` its function."""
    module = load_command(f"tenure.services.cli.commands.{COMMANDS[name].module}")
    name = name.replace("-", "_")
    parser.set_defaults(run_command=getattr(module, f"run_{name}", None))
    getattr(module, f"configure_{name}")(parser)


def _dispatch(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        return _help_or_version(words)
    name, description = words[0], as_sentence(COMMANDS[words[0]].summary)
    parser = argparse.ArgumentParser(f"tenure {name}", description=description, allow_abbrev=False)
    configure_command(name, parser)
    args = parser.parse_args(words[1:])
    return args.run_command(args) or 0


def _help_or_version(words: list[str]) -> int:
    match words:
        case ["--version"]:
            from importlib.metadata import version

            print("tenure", version("tenure"))
        case ["help", command] if command in COMMANDS:
            return _dispatch([command, "--help"])
        case [] | ["help" | "-h" | "--help", *_]:
            print(_overview())
        case _:
            from difflib import get_close_matches

            close = get_close_matches(words[0], COMMANDS, n=1)
            remedy = f"Did you mean `tenure {close[0]}`?" if close else "See `tenure --help`."
            note(f"error: {words[0]!r} is not a command. {remedy}")
            return 2
    return 0


def _overview() -> str:
    lines = ["usage: tenure COMMAND [FLAGS]\n\nA GPU cluster scheduler with budgets of GPU time."]
    for title, commands in SECTIONS.items():
        lines += [f"\n{title}:", *(f"  {name:<12}{c.summary}" for name, c in commands.items())]
    hint = "\n`tenure COMMAND --help` lists a command's flags. To see it work, try `tenure demo`."
    return "\n".join([*lines, hint])


def _prepare_output() -> None:
    if sys.stdout is None:  # The caller closed standard output.
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout = _buffered(sys.stdout)
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr = _buffered(sys.stderr)


def _buffered(stream: io.TextIOWrapper) -> io.TextIOWrapper:
    """Under PYTHONUNBUFFERED, a short write to a full disk would go unnoticed."""
    if isinstance(stream.buffer, io.FileIO):
        buffer = io.BufferedWriter(io.FileIO(stream.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(buffer, stream.encoding, line_buffering=True)
    stream.reconfigure(errors="backslashreplace")  # The locale may lack a name's characters.
    return stream


def _discard_output() -> None:
    """Send failing streams to /dev/null, because Python flushes them once more as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _hide_secrets() -> None:
    """Overwrite secrets in the command line that `ps` shows. Python has its own copy of it."""
    with suppress(OSError):
        line = Path("/proc/self/cmdline").read_bytes()
        if (hidden := re.sub(_SECRET_ARGUMENT, lambda found: b"*" * len(found[0]), line)) != line:
            fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
            with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
                memory.seek(int(fields[_ARG_START]))
                memory.write(hidden)
