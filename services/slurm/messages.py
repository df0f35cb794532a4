"""Messages for the user. They go to standard error, after the command's name, as Slurm's do."""

import sys

_command = "tenure"


def set_command(name: str) -> None:
    global _command
    _command = name


def say(text: str) -> None:
    for line in text.split("\n"):
        print(f"{_command}: {printable(line)}", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


def print_error(text: str) -> None:
    say(f"error: {text}")


def printable(text: str) -> str:
    """Another user's job name must not control a terminal, or add a line to a table."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
