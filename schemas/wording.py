"""Formats counts, lists and names for messages and tables."""

import re
from collections.abc import Collection
from itertools import islice


def plural(count: float, noun: str) -> str:
    """`1 job`, `1,200 jobs`, `0.5 GPUs`."""
    number = f"{count:,}" if isinstance(count, int) else f"{count:,.3f}".rstrip("0").rstrip(".")
    return f"{number} {noun}" if count == 1 else f"{number} {noun}s"


def first_few(names: Collection[object], most: int = 3) -> str:
    """`a, b, c and 7 more`."""
    named = ", ".join(map(str, islice(names, most)))
    return named if len(names) <= most else f"{named} and {len(names) - most:,} more"


def natural_key(name: str) -> str:
    """A sort key by which h-9 comes before h-10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)


def printable(text: str) -> str:
    """Spell out escapes and other control characters, so that a terminal does not act on them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def alike_but_for_case(names: Collection[str]) -> str:
    """Such as "'NLP' and 'nlp'", for the first few of these names. Empty if there are none."""
    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        spellings.setdefault(name.casefold(), []).append(repr(name[:64]))
    return first_few([" and ".join(each[:3]) for each in spellings.values() if each[1:]], 3)


def did_you_mean(word: str, known: Collection[str]) -> str:
    """A sentence that suggests the nearest known word and ends in a space, or else nothing."""
    from difflib import get_close_matches  # Only errors need it, so commands start without it.

    nearest = get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {nearest[0]}? " if nearest else ""
