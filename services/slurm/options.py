"""Parses flags as Slurm's commands do, from tables that also mark some ignored or refused."""

import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenure.schemas.errors import BadInput
from tenure.services.slurm.messages import warn

# The release whose output the tests compare with. Tools parse this line to choose their flags.
VERSION = "slurm 22.05.8"
CLUSTER = "tenure"

Flags = dict[str, str]  # The flags that were given, by long name. One with no value has "".


class HelpRequested(Exception):
    """--help or --version was given. The message is the text to print."""


class SlurmFlag(NamedTuple):
    name: str
    letter: str
    value: str  # "=" if it needs one, "?" if it may have one
    quiet: str = ""  # the reason, if it changes nothing here
    ignored: str = ""  # the reason, if it is ignored with a warning
    refused: str = ""  # the reason, if it is refused
    unless: tuple[str, ...] = ()  # These values ask for what Tenure does anyway, and pass.


def flags(
    specs: str, *, quiet: str = "", ignored: str = "", refused: str = "", unless: str = ""
) -> list[SlurmFlag]:
    """Declare flags. `t/time=` is -t or --time with a value, `K/kill?` may have one, `hold` not."""
    found = []
    for spec in specs.split():
        letter, _, name = spec.rstrip("=?").rpartition("/")
        value = spec[-1] if spec[-1] in "=?" else ""
        found.append(SlurmFlag(name, letter, value, quiet, ignored, refused, tuple(unless.split())))
    return found


ONE_CLUSTER = flags("M/clusters=", ignored="there is one cluster", unless=f"all {CLUSTER} -1")


class FlagParser:
    """If a flag is given twice the last counts, unless it is in `lists`: then commas join them.

    With `same="uid=user"`, --uid is read as --user.
    """

    def __init__(
        self, usage: str, *tables: Sequence[SlurmFlag], lists: str = "", same: str = ""
    ) -> None:
        self._usage, self._lists = usage, lists.split()
        self._same = dict(pair.split("=") for pair in same.split())
        every = [*flags("help usage V/version"), *(flag for table in tables for flag in table)]
        self._by_name = {flag.name: flag for flag in every}
        self._by_letter = {"h": self._by_name["help"]} | {f.letter: f for f in every if f.letter}

    def read(self, words: Sequence[str]) -> tuple[Flags, list[str]]:
        """Parse and check flags that may stand anywhere. Also gives the other words."""
        given, others = self.parse(words, anywhere=True)
        self.check(given)
        return given, others

    def parse(self, words: Sequence[str], anywhere: bool = False) -> tuple[Flags, list[str]]:
        """Unless flags may stand `anywhere`, they end at the first other word."""
        given: Flags = {}
        others: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                others += rest
            elif word.startswith("-") and word != "-":
                for alias, value in (self._long if word[1] == "-" else self._short)(word, rest):
                    name = self._same.get(alias, alias)
                    earlier = given.pop(name, "")  # The dict keeps the order of last mention.
                    given[name] = f"{earlier},{value}" if earlier and name in self._lists else value
            else:
                others += [word] if anywhere else [word, *rest]
        if "version" in given:
            raise HelpRequested(VERSION)
        if "help" in given or "usage" in given:
            raise HelpRequested(self._help())
        return given, others

    def parse_components(self, words: Sequence[str]) -> tuple[list[Flags], list[str]]:
        """The flags of each component of a heterogeneous job, which `:` parts, and the command."""
        given, others = self.parse(words)
        if others[:1] != [":"]:
            return [given], others
        later, command = self.parse_components(others[1:])
        return [given, *later], command

    def check(self, given: Flags) -> None:
        """Raise an error for a refused flag, and warn of an ignored one."""
        for flag in (self._by_name[name] for name in given):
            if given[flag.name].lower() in flag.unless:
                continue
            if flag.refused:
                raise BadInput(f"--{flag.name} is not supported: {flag.refused}.")
            if flag.ignored:
                warn(f"--{flag.name} is ignored: {flag.ignored}.")

    def _long(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        name, equals, value = word[2:].partition("=")
        flag = self._by_name.get(name) or self._abbreviated(name)
        if equals and not flag.value:
            raise BadInput(f"--{flag.name} takes no value. Leave out ={value}.")
        yield flag.name, _next_word(flag, rest) if flag.value == "=" and not equals else value

    def _short(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        for after, letter in enumerate(word[1:], 2):
            if (flag := self._by_letter.get(letter)) is None:
                raise BadInput(f"unrecognized option '-{letter}'. --help lists the flags.")
            if flag.value:
                needs_next = flag.value == "=" and not word[after:]
                yield flag.name, _next_word(flag, rest) if needs_next else word[after:]
                return
            yield flag.name, ""

    def _abbreviated(self, start: str) -> SlurmFlag:
        names = [name for name in self._by_name if name.startswith(start)]
        if len({self._same.get(name, name) for name in names}) == 1:
            return self._by_name[names[0]]
        from difflib import get_close_matches

        close = names[:4] or get_close_matches(start, self._by_name, n=1)
        remedy = f"Did you mean --{' or --'.join(close)}?" if close else "--help lists the flags."
        raise BadInput(f"unrecognized option '--{start}'. {remedy}")

    def _help(self) -> str:
        groups: dict[str, list[str]] = {}
        for flag in self._by_name.values():
            heading = flag.ignored and f"Ignored: {flag.ignored}"
            heading = heading or (flag.quiet and f"Taken quietly: {flag.quiet}")
            heading = heading or (flag.refused and f"Refused: {flag.refused}") or "As in Slurm"
            letter = flag.letter and f"-{flag.letter}/"
            groups.setdefault(heading, []).append(f"{letter}--{flag.name}")

        wrapper = textwrap.TextWrapper(88, "  ", "  ", break_on_hyphens=False)
        lists = (f"{title}.\n{wrapper.fill(' '.join(names))}" for title, names in groups.items())
        return "\n".join([f"Usage: {self._usage}", "This is Tenure's, not Slurm's own.\n", *lists])


def env_flags(prefix: str, names: str) -> Flags:
    """After the prefix, `TIMELIMIT=time` reads --time from TIMELIMIT, and `gpus` from GPUS."""
    pairs = (name.rpartition("=")[::2] for name in names.split())
    values = {
        flag: os.environ.get(prefix + (variable or flag.upper().replace("-", "_")))
        for variable, flag in pairs
    }
    return {flag: value for flag, value in values.items() if value}


def split_flag(given: Flags, name: str) -> list[str]:
    """The items of a list. A comma within quotes or square brackets does not end one."""
    items = re.findall(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|[^,])+""", given.get(name, ""))
    return [each.strip() for each in items if each.strip()]


def split_export(text: str) -> list[str]:
    """As in Slurm, only quotes keep a comma in an item, and they stay unless they enclose it."""
    items, start, open_quotes = [], 0, set[str]()
    for at, letter in enumerate(text):
        open_quotes ^= {letter} & {"'", '"'}
        if letter == "," and not open_quotes:
            items.append(text[start:at])
            start = at + 1
    return [
        re.sub(r"""(?s)^(['"])(.*)\1$""", r"\2", item) for item in (*items, text[start:]) if item
    ]


def _next_word(flag: SlurmFlag, rest: Iterator[str]) -> str:
    if (word := next(rest, None)) is None:
        raise BadInput(f"--{flag.name} needs a value. Write --{flag.name}=VALUE.")
    return word
