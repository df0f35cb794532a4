"""Reads the text by which a command or a call names hosts.

It is a name, a list such as `h-[1-3],login`, a selector such as `rack=r7`, or several of those with
commas between. The lists add up, and each selector narrows them.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from tenure.schemas.errors import BadInput
from tenure.schemas.host_lists import expand_hosts
from tenure.schemas.hosts import find_host_name_fault
from tenure.schemas.needs import find_selector_fault, selects
from tenure.schemas.wording import natural_key

MAX_LENGTH = 4096


class Labelled(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def labels(self) -> tuple[str, ...]: ...


class HostChoice(NamedTuple):
    names: tuple[str, ...]  # With none, the selectors choose among all hosts.
    selectors: tuple[str, ...]

    def among(self, hosts: Iterable[Labelled]) -> list[str]:
        """The names of the chosen hosts. With no selector, they need not be among `hosts`."""
        if not self.selectors:
            return list(self.names)
        matching = {
            host.name
            for host in hosts
            if all(selects(each, (*host.labels, f"host={host.name}")) for each in self.selectors)
        }
        if self.names:
            return [name for name in self.names if name in matching]
        return sorted(matching, key=natural_key)


def split_choice(text: str) -> list[str]:
    """Split at the commas that are outside brackets."""
    return [item.strip() for item in re.findall(r"(?:\[[^\]]*\]|[^,])+", text)]


def parse_host_choice(text: str) -> HostChoice:
    if len(text) > MAX_LENGTH:
        raise BadInput(f"the list of hosts has over {MAX_LENGTH:,} characters. Use ranges.")
    items = split_choice(text)
    # `ssd` alone would be a host's name, so a label with no value is written `ssd=*`.
    selectors = tuple(item.removesuffix("=*") for item in items if "=" in item)
    names = tuple(dict.fromkeys(expand_hosts(",".join(item for item in items if "=" not in item))))
    if not (names or selectors):
        raise BadInput("no host is named. Write h-1, h-[1-3] or rack=r7.")
    faults = (*map(find_selector_fault, selectors), *map(find_host_name_fault, names))
    if fault := next(filter(None, faults), None):
        raise BadInput(fault)
    return HostChoice(names, selectors)
