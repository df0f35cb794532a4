"""Finds the command that was asked for, loads it alone, and turns its errors into messages."""

import argparse
import errno
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tenure.schemas.errors import TenureError
from tenure.services.cli.output.terminal import note
from tenure.services.client.loading import load_command

# Each command's module in `commands`, and its line of help.
COMMANDS = {
    "submit": ("submit", "queue a job and print its id"),
    "run": ("run", "queue a job, show its output and exit with its code"),
    "shell": ("shell", "open a shell on a host, which comes back after a preemption"),
    "exec": ("exec", "run a command inside your running job"),
    "forward": ("forward", "reach ports of your running job from this machine"),
    "wait": ("wait", "wait for jobs to end; exit 0 if all succeeded"),
    "logs": ("logs", "show a job's output"),
    "cancel": ("cancel", "cancel jobs"),
    "hold": ("hold", "keep waiting jobs out of the queue"),
    "release": ("release", "queue held jobs again"),
    "requeue": ("requeue", "stop running jobs and queue them again"),
    "change": ("change", "give waiting jobs new terms"),
    "job": ("job", "show one job and its runs"),
    "jobs": ("jobs", "list queued and running jobs"),
    "why": ("why", "say why a job waits, and what would start sooner"),
    "budgets": ("budgets", "show each budget's share and use"),
    "budget": ("budget", "create, change, move and close budgets, and name their people"),
    "usage": ("usage", "show what jobs, users and budgets did with their GPUs"),
    "report": ("report", "show availability, occupancy, impact and utilization for a period"),
    "hosts": ("hosts", "list the hosts, or remove retired ones"),
    "pools": ("pools", "list the pools, with their tiers and spending"),
    "drain": ("drain", "empty hosts as their runs' protection ends, or by a set time"),
    "undrain": ("undrain", "end a drain or maintenance, or give back a broken host"),
    "reclaim": ("reclaim", "pass on a provider's notice that it takes a host back"),
    "decisions": ("decisions", "show what the scheduler decided, and why"),
    "apply": ("apply", "show what an edited cluster.toml would change, and apply it"),
    "people": ("people", "bring people in, list them, and remove someone who leaves"),
    "login": ("login", "keep a cluster's address and your token on this machine"),
    "logout": ("logout", "forget that address and token"),
    "dashboard": ("dashboard", "print a link that signs in to the dashboard"),
    "token": ("token", "create, list and revoke tokens"),
    "slurm": ("slurm", "install sbatch, srun, squeue and the rest of Slurm's commands"),
    "completion": ("completion", "print a completion script for bash or zsh"),
    "up": ("up", "run a whole cluster in the foreground"),
    "demo": ("demo", "watch two teams compete on a pretend cluster"),
    "serve": ("serve", "run one service of a cluster"),
    "agent": ("agent", "join this machine to a cluster"),
    "doctor": ("doctor", "find set-up mistakes and damage, and say how to mend them"),
    "rebuild": ("rebuild", "rebuild the SQL tables from the journal, and mend a damaged database"),
    "audit": ("audit", "verify, read, export and import the journal"),
    "import": ("importing", "turn a Slurm dump or another history into a trace"),
    "seed": ("seed", "give a new cluster the usage from before it"),
    "simulate": ("simulate", "run a trace of jobs through the scheduler"),
    "stability": ("stability", "see whether a policy starves any width of job"),
    "compare": ("compare", "run a trace under several policies or budgets, side by side"),
    "workload": ("workload", "write a synthetic lab to simulate"),
}

# As a shell reports a death by SIGINT and by SIGPIPE.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    hide_secrets()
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


def _prepare_output() -> None:
    if sys.stdout is None:  # The caller closed it.
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout = _buffered(sys.stdout)
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr = _buffered(sys.stderr)


def _buffered(stream: io.TextIOWrapper) -> io.TextIOWrapper:
    """Under PYTHONUNBUFFERED, the rest of a short write, as to a full disk, is dropped unseen."""
    if isinstance(stream.buffer, io.FileIO):
        whole = io.BufferedWriter(io.FileIO(stream.fileno(), "w", closefd=False))
        stream = io.TextIOWrapper(whole, stream.encoding, line_buffering=True)
    stream.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    return stream


def _discard_output() -> None:
    """Python flushes once more as it exits, which must not fail again."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _dispatch(words: list[str]) -> int:
    if not words or words[0] not in COMMANDS:
        return _without_a_command(words)
    name, summary = COMMANDS[words[0]]
    command = load_command(f"tenure.services.cli.commands.{name}")
    parser = argparse.ArgumentParser(
        prog=f"tenure {words[0]}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
    )
    command.configure(parser)
    return command.run(parser.parse_args(words[1:])) or 0


def _without_a_command(words: list[str]) -> int:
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
    lines = "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: tenure COMMAND [FLAGS]\n\n"
        "A GPU cluster scheduler with budgets of GPU time.\n\n"
        f"{lines}\n\n"
        "`tenure COMMAND --help` lists a command's flags. To see it work, try `tenure demo`."
    )


# MERGED: Hides secrets in this process's command line, which `ps` shows to every account.

_SECRET = rb"(?:(?<=\0--token[=\0])|(?<=\0--database[=\0]))[^\0]+"
_ARG_START = 45  # field 48 of /proc/PID/stat, counted from the one after the program's name


def hide_secrets() -> None:
    """It overwrites what the kernel shows. Python has made its own copy of the arguments."""
    with suppress(OSError):
        line = Path("/proc/self/cmdline").read_bytes()
        if (hidden := re.sub(_SECRET, lambda found: b"*" * len(found[0]), line)) != line:
            fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
            with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
                memory.seek(int(fields[_ARG_START]))
                memory.write(hidden)
