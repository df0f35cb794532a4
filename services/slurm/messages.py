"""What a command tells the person, kept out of what a script reads."""

import sys
from typing import NamedTuple


class Voice(NamedTuple):
    command: str

    def say(self, text: str) -> None:
        for line in text.split("\n"):
            print(f"{self.command}: {printable(line)}", file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def error(self, text: str) -> None:
        self.say(f"error: {text}")


def printable(text: str) -> str:
    """Another user's job name must not act on a terminal, or add a line to a table."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
