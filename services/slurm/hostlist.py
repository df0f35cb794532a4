"""Slurm's short form for lists of hosts: `h-[1-3,7],login`."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, product

from tenure.schemas.errors import BadInput

MAX_HOSTS = 100_000
_ITEM = r"(?:[^\s,\[\]]|\[[0-9,-]+\])+"


def expand_hosts(text: str) -> list[str]:
    if re.sub(_ITEM, "", text).replace(",", "").strip():
        raise BadInput(f"{text!r} is not a list of hosts. Write it like h-[1-3,7],login.")
    names = (name for item in re.findall(_ITEM, text) for name in _names(item))
    return _bounded(names, text)


def compress_hosts(hosts: Iterable[str]) -> str:
    """The hosts keep their order, because that is the order of ranks."""
    items = []
    for (stem, numbered), group in groupby(map(_split, hosts), lambda it: (it[0], bool(it[1]))):
        numbers = [digits for _, digits in group]
        if numbered and len(numbers) > 1:
            items.append(f"{stem}[{','.join(_ranges(numbers))}]")
        else:
            items += (stem + digits for digits in numbers)
    return ",".join(items)


def sorted_hosts(hosts: Iterable[str]) -> list[str]:
    return sorted(hosts, key=lambda host: (_split(host)[0], int(_split(host)[1] or -1)))


def _names(item: str) -> Iterator[str]:
    parts = re.split(r"\[(.*?)\]", item)
    choices = [_bounded(_numbers(p), item) if i % 2 else [p] for i, p in enumerate(parts)]
    return map("".join, product(*choices))


def _numbers(ranges: str) -> Iterator[str]:
    for each in ranges.split(","):
        found = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", each)
        if not found or int(found[1]) > int(last := found[2] or found[1]):
            raise BadInput(f"{each!r} is not a range of hosts. Write it like 1-3.")
        yield from (str(n).zfill(len(found[1])) for n in range(int(found[1]), int(last) + 1))


def _bounded(names: Iterator[str], text: str) -> list[str]:
    if len(found := list(islice(names, MAX_HOSTS + 1))) > MAX_HOSTS:
        raise BadInput(f"{text!r} names over {MAX_HOSTS:,} hosts. Name fewer.")
    return found


def _split(host: str) -> tuple[str, str]:
    stem = host.rstrip("0123456789")
    return stem, host[len(stem) :]


def _ranges(numbers: list[str]) -> Iterator[str]:
    first = last = numbers[0]
    for number in [*numbers[1:], ""]:
        if number != str(int(last) + 1).zfill(len(first)):
            yield first if first == last else f"{first}-{last}"
            first = number
        last = number
