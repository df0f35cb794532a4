"""Reads lists of hosts such as `h-[1-3,7],login`, which is Slurm's notation."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from tenure.schemas.errors import BadInput

MAX_HOSTS = 100_000
MAX_DIGITS = 18
_ITEM = r"(?:[^\s,\[\]]|\[[0-9,-]+\])+"


class _Range(NamedTuple):
    numbers: range
    width: int  # Shorter numbers are padded with zeros.


_Part = str | tuple[_Range, ...]  # plain text, or what is between two brackets


def expand_hosts(text: str) -> list[str]:
    names = ("".join(each) for item in _parse(text) for each in product(*_choices(item, text)))
    return _bounded(names, text)


def is_listed(name: str, text: str) -> bool:
    """The list is not expanded, so a large range costs no more than a small one."""
    for item in () if find_list_fault(text) else _parse(text):
        rests = {name}
        for part in item:
            rests = {after for rest in rests for after in _after(part, rest)}
        if "" in rests:
            return True
    return False


def find_list_fault(text: str) -> str | None:
    try:
        _parse(text)
    except BadInput as error:
        return str(error)
    return None


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[tuple[_Part, ...], ...]:
    if re.sub(_ITEM, "", text).replace(",", "").strip():
        raise BadInput(f"{text[:130]!r} is not a list of hosts. Write it like h-[1-3,7],login.")
    items = (re.split(r"\[(.*?)\]", item) for item in re.findall(_ITEM, text))
    return tuple(
        tuple(tuple(map(_range, part.split(","))) if i % 2 else part for i, part in enumerate(item))
        for item in items
    )


def _range(text: str) -> _Range:
    found = re.fullmatch(rf"([0-9]{{1,{MAX_DIGITS}}})(?:-([0-9]{{1,{MAX_DIGITS}}}))?", text)
    if not found or int(found[1]) > int(last := found[2] or found[1]):
        raise BadInput(f"{text[:130]!r} is not a range of hosts. Write it like 1-3.")
    return _Range(range(int(found[1]), int(last) + 1), len(found[1]))


def _choices(item: tuple[_Part, ...], text: str) -> Iterator[list[str]]:
    for part in item:
        if isinstance(part, str):
            yield [part]
        else:
            yield _bounded((str(n).zfill(each.width) for each in part for n in each.numbers), text)


def _after(part: _Part, name: str) -> Iterator[str]:
    """What is left of the name, for each way in which it starts with this part."""
    if isinstance(part, str):
        if name.startswith(part):
            yield name.removeprefix(part)
        return
    for length in range(1, min(len(name) - len(name.lstrip("0123456789")), MAX_DIGITS) + 1):
        number = int(digits := name[:length])
        if any(number in each.numbers and str(number).zfill(each.width) == digits for each in part):
            yield name[length:]


def _bounded(names: Iterator[str], text: str) -> list[str]:
    if len(found := list(islice(names, MAX_HOSTS + 1))) > MAX_HOSTS:
        raise BadInput(f"{text[:130]!r} names over {MAX_HOSTS:,} hosts. Name fewer.")
    return found
