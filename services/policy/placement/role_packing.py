"""Finds hosts on which all of a job's roles fit at once, if nothing else runs there.

It places the roles first-fit. If one finds no room, it starts again with that one first.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from tenure.schemas.hosts import HostSpec
from tenure.schemas.needs import Needs, label_value
from tenure.schemas.units import WHOLE
from tenure.services.policy.placement.offers import devices_for

Use = dict[object, Fraction]  # of each thing that a host has


class Demand(NamedTuple):
    """One way to lay out a role: `each` slots on so many of the `suited` hosts."""

    with_gpus: bool
    needs: Needs
    members: int
    each: int
    suited: Sequence[int]  # indices into the hosts


def pack(hosts: Sequence[HostSpec], roles: Mapping[str, Sequence[Demand]]) -> dict[str, list[int]]:
    """Each role gives its ways, best first, and gets its hosts. It is empty if they do not fit."""
    order = list(roles)
    for _ in range(len(order)):
        used: dict[int, Use] = defaultdict(dict)
        found = {}
        for name in order:
            tries = (_take(hosts, used, way) for way in roles[name])
            if not (own := next(filter(None, tries), None)):
                break
            found[name] = own
        else:
            return found
        order.insert(0, order.pop(len(found)))
    return {}


def _take(hosts: Sequence[HostSpec], used: dict[int, Use], demand: Demand) -> list[int]:
    def size(index: int) -> int:
        return hosts[index].gpus if demand.with_gpus else hosts[index].supply(False).cpus

    groups: dict[str | None, dict[int, Use]] = defaultdict(dict)
    for index in sorted(demand.suited, key=size):
        before, more = used[index], _use_of(hosts[index], demand, size(index))
        total = before | {what: part + before.get(what, 0) for what, part in more.items()}
        if max(total.values()) <= 1:
            group = groups[label_value(hosts[index].labels, demand.needs.within)]
            group[index] = total
            if len(group) == demand.members:
                used.update(group)
                return list(group)
    return []


def _use_of(spec: HostSpec, demand: Demand, size: int) -> Use:
    with_gpus, needs, supply = demand.with_gpus, demand.needs, spec.supply(demand.with_gpus)
    use: Use = {n.name: Fraction(n.count, len(devices_for(spec, n))) for n in needs.devices}
    takes_host = needs.exclusive or supply.is_less_than(needs.millicpus, needs.memory_mib)
    if takes_host or needs.roles_apart:
        return use | {("slots", True): Fraction(1), ("slots", False): Fraction(1)}
    slots = Fraction(demand.each, size)
    return use | {
        ("slots", with_gpus): slots,
        ("CPUs", with_gpus): Fraction(needs.millicpus, supply.cpus * WHOLE) or slots,
        ("memory", with_gpus): Fraction(needs.memory_mib, supply.memory_mib or 1) or slots,
    }
