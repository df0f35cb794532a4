"""How a job could be laid out on a pool's hosts, whatever is running there now.

It takes one host if one is large enough, or the number of hosts that it asks for, or else several
whole hosts of one size. Each role of a job is laid out so, and the job then counts as a gang.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tenure.projections.state.allocations import Mask
from tenure.projections.state.jobs import Job, Shape, role_shape, roles_in
from tenure.projections.state.pool import Pool, Unit
from tenure.projections.state.slots import Slots, indices_of, mask_of
from tenure.projections.state.stranding import footprint
from tenure.schemas.hosts import HostSpec
from tenure.schemas.needs import Needs, label_value
from tenure.schemas.roles import JobRole
from tenure.schemas.units import WHOLE, Parts
from tenure.schemas.wording import plural
from tenure.services.policy import tuning
from tenure.services.policy.placement.filters import filters_for
from tenure.services.policy.placement.offers import gpu_part_on
from tenure.services.policy.placement.role_packing import Demand, pack
from tenure.services.policy.placement.topology import grouped


class Layout(NamedTuple):
    members: int
    each: int  # slots on each member's host
    is_whole: bool  # Those are all that the host has.
    hosts: Mask  # the numbers of those that pass the job's filters
    tiers: tuple[str, ...]  # whose hosts pass them
    gpu_parts: tuple[Parts, Parts]  # the least and the most that it would take of a GPU there


class _HostKind(NamedTuple):
    """One host that has joined, or all the hosts that a tier can grow."""

    spec: HostSpec
    size: int
    most: int = 1
    bit: Mask = 0
    tier: str = ""


def layouts_of(pool: Pool, shape: Shape) -> tuple[Layout, ...]:
    """Largest hosts first. There is none if the job could never run here."""
    found: tuple[Layout, ...] | None = pool.cache.get(shape)
    if found is None:
        if len(pool.cache) >= tuning.SHAPES_REMEMBERED:
            pool.cache.clear()
        layouts = _layouts_of_roles if roles_in(shape) else _layouts_on_suited_hosts
        found = pool.cache[shape] = tuple(layouts(pool, shape))
    return found


def in_placing_order(pool: Pool, shape: Shape) -> list[JobRole]:
    """Roles with GPUs go first, and then those with the fewest hosts to choose from, or largest."""

    def rank(role: JobRole) -> tuple[bool, int, int, int]:
        layouts = layouts_of(pool.for_gpus(role.gpus), role_shape(shape, role))
        hosts = sum(layout.hosts.bit_count() for layout in layouts)
        each, members = max(((x.each, x.members) for x in layouts), default=(0, 0))
        return not role.gpus, hosts, -each, -members

    return sorted(roles_in(shape), key=rank)


def roles_of(pool: Pool, job: Job) -> list[tuple[Pool, Job]]:
    """Each role as a job of its own, with the pool of its unit. A job with no roles is its only."""
    roles = in_placing_order(pool, job.shape)
    return [(pool.for_gpus(role.gpus), job.as_role(role)) for role in roles] or [(pool, job)]


def host_sizes(pool: Pool) -> set[tuple[int, int]]:
    """The GPUs and the CPUs of each kind of host that the pool has, or can grow."""
    return {(k.spec.gpus, k.spec.cpus) for k in _kinds_in_either_unit(pool)}


def is_gang(pool: Pool, shape: Shape) -> bool:
    layouts = layouts_of(pool, shape)
    return bool(layouts) and layouts[0].members > 1


def footprint_of(pool: Pool, job: Job) -> Parts:
    """The most that it could be charged for, with what it strands, on a host that suits it."""
    if job.request.roles:  # They may share hosts, so what they strand does not add up.
        own = (role for unit, role in roles_of(pool, job) if unit is pool)
        return max([job.parts, *(footprint_of(pool, role) for role in own)])
    needs, layouts = job.request.needs, layouts_of(pool, job.shape)
    if not (layouts and layouts[0].hosts):
        return job.parts
    layout = layouts[0]
    slots = pool.numbered[next(indices_of(layout.hosts))]
    return layout.members * footprint(slots, needs, layout.each, gpu_part_on(slots.spec, needs))


def suited_hosts(pool: Pool, job: Job) -> list[Slots]:
    numbers = sum(layout.hosts for layout in layouts_of(pool, job.shape))
    return [pool.numbered[number] for number in indices_of(numbers)]


def hosts_taken_for(pool: Pool, job: Job) -> list[Slots]:
    """The suited hosts on which it would need some of what is set aside for jobs with no GPU."""
    if not job.has_amounts:
        return []
    if (key := (job.shape, "taken")) not in pool.cache:
        roles = (role for unit, role in roles_of(pool, job) if unit is pool)
        pool.cache[key] = [s for r in roles for s in suited_hosts(pool, r) if s.is_taken_for(r)]
    found: list[Slots] = pool.cache[key]
    return found


def fits_ready_hosts(pool: Pool, job: Job, without: tuple[str, ...] = ()) -> bool:
    """Whether it could run today, with every ready host empty, and `without` those named."""
    if job.request.roles:
        return bool(ready_hosts_for_roles(pool, job.shape, without))
    ready, within = pool.by_size.hosts_from(1), job.request.needs.within
    ready &= ~mask_of(pool.hosts[name].number for name in without if name in pool.hosts)
    for layout in layouts_of(pool, job.shape):
        suited = ready & layout.hosts
        hosts = (pool.numbered[number] for number in indices_of(suited))
        groups = map(len, grouped(hosts, within)) if within else [suited.bit_count()]
        if any(count >= layout.members for count in groups):
            return True
    return False


def ready_hosts_for_roles(
    pool: Pool, shape: Shape, without: tuple[str, ...] = ()
) -> dict[str, Mask]:
    """The hosts of each role in one way to fit them all, if every ready host were empty."""
    ready = _ready_in_either_unit(pool)
    ready &= ~mask_of(pool.hosts[name].number for name in without if name in pool.hosts)
    cached: tuple[Mask, dict[str, Mask]] | None = pool.cache.get((shape, "roles"))
    if cached is None or cached[0] != ready:
        kinds = [_HostKind(pool.numbered[n].spec, 0, 1, 1 << n) for n in indices_of(ready)]
        cached = pool.cache[shape, "roles"] = ready, _packed_roles(pool, shape, kinds)
    return cached[1]


def roles_fit_only_by_growing(pool: Pool, shape: Shape) -> bool:
    if ready_hosts_for_roles(pool, shape):
        return False
    ready = _ready_in_either_unit(pool)
    kinds = [kind for kind in _kinds_in_either_unit(pool) if kind.tier or kind.bit & ready]
    return bool(_packed_roles(pool, shape, kinds))


def why_never_fits(pool: Pool, shape: Shape) -> str | None:
    """Why no known host, or gang of them, could ever run a job of this shape."""
    if layouts_of(pool, shape):
        return None
    if roles_in(shape):
        return _why_roles_never_fit(pool, shape)
    if not (kinds := _host_kinds(pool)):
        if pool.unit is Unit.GPU:
            return "no host has a GPU. Ask for none, or join a host that has some."
        return "no host sets CPUs aside for jobs with no GPU. Ask for a GPU."
    passed: list[str] = []
    for each in filters_for(shape, pool.unit):
        specs, among = [kind.spec for kind in kinds], " and ".join(passed)
        if not (kinds := [kind for kind in kinds if each.passes(kind.spec)]):
            hosts = f"of the hosts with {among}, none" if among else "no host"
            return f"{hosts} has {each.requirement}; {each.instead(specs)}. {each.remedy}."
        passed += [each.requirement] if len(kinds) < len(specs) else []
    hosts = f"hosts with {' and '.join(passed)}" if passed else "hosts"
    return _why_wrong_size(pool.unit, kinds, hosts, *shape)


def _host_kinds(pool: Pool) -> list[_HostKind]:
    hosts = pool.numbered.values()  # A grown one counts as 0, since its tier's `most` includes it.
    known = [_HostKind(s.spec, s.size, 0 if s.tier else 1, 1 << s.number) for s in hosts]
    tiers = [
        _HostKind(tier.host, pool.unit.count_on(tier.host), tier.max_hosts, tier=tier.name)
        for tier in pool.config.tiers
    ]
    return [kind for kind in (*known, *tiers) if kind.size and (kind.most or kind.bit)]


def _kinds_in_either_unit(pool: Pool) -> list[_HostKind]:
    kinds = {(k.bit, k.tier): k for unit in (pool, pool.twin) for k in _host_kinds(unit)}
    return [kinds[key] for key in sorted(kinds)]


def _ready_in_either_unit(pool: Pool) -> Mask:
    return pool.by_size.hosts_from(1) | pool.twin.by_size.hosts_from(1)


def _layouts_on_suited_hosts(pool: Pool, shape: Shape) -> Iterator[Layout]:
    kinds = _host_kinds(pool)
    for each in filters_for(shape, pool.unit):
        kinds = [kind for kind in kinds if each.passes(kind.spec)]
    return _layouts(kinds, *shape)


def _layouts_of_roles(pool: Pool, shape: Shape) -> Iterator[Layout]:
    """One layout that stands for all its roles of the pool's unit. No search follows it."""
    own = [role for role in roles_in(shape) if pool.for_gpus(role.gpus) is pool]
    if not (own and _packed_roles(pool, shape, _kinds_in_either_unit(pool))):
        return
    layouts = [each for role in own for each in layouts_of(pool, role_shape(shape, role))]
    hosts = mask_of(number for each in layouts for number in indices_of(each.hosts))
    tiers = tuple(dict.fromkeys(tier for each in layouts for tier in each.tiers))
    members = max(2, *(each.members for each in layouts))
    yield Layout(members, min(each.each for each in layouts), False, hosts, tiers, (WHOLE, WHOLE))


def _packed_roles(pool: Pool, shape: Shape, kinds: list[_HostKind]) -> dict[str, Mask]:
    hosts = [kind for kind in kinds for _ in range(kind.most)]

    def ways(role: JobRole) -> Iterator[Demand]:
        own = role_shape(shape, role)
        for each in layouts_of(pool.for_gpus(role.gpus), own):
            suited = [i for i, k in enumerate(hosts) if k.bit & each.hosts or k.tier in each.tiers]
            yield Demand(role.gpus > 0, own[1], each.members, each.each, suited)

    demands = {role.name: list(ways(role)) for role in in_placing_order(pool, shape)}
    packed = pack([kind.spec for kind in hosts], demands)
    return {name: sum(hosts[index].bit for index in own) for name, own in packed.items()}


def _why_roles_never_fit(pool: Pool, shape: Shape) -> str:
    for role in roles_in(shape):
        if why := why_never_fits(pool.for_gpus(role.gpus), role_shape(shape, role)):
            return f"for its role {role.name}, {why}"
    if shape[1].roles_apart:
        return "each of its roles fits, but not all at once on hosts of their own. Ask for less."
    gpus = sum(kind.spec.gpus * kind.most for kind in _host_kinds(pool))
    return (
        f"each of its roles fits, but not all at once on hosts that have {plural(gpus, 'GPU')} "
        "in all. Ask for fewer GPUs, CPUs or memory."
    )


def _layouts(kinds: list[_HostKind], width: int, needs: Needs) -> Iterator[Layout]:
    members = needs.hosts or 1
    if large := [kind for kind in kinds if kind.size >= width // members]:
        is_whole = members > 1 and all(kind.size == width // members for kind in large)
        yield from _if_enough(large, members, width, is_whole and not needs.has_amounts, needs)
    elif not (needs.hosts or needs.shares_gpus):
        for size in sorted({kind.size for kind in kinds if width % kind.size == 0}, reverse=True):
            alike = [kind for kind in kinds if kind.size == size]
            yield from _if_enough(alike, width // size, width, not needs.devices, needs)


def _if_enough(
    kinds: list[_HostKind], members: int, width: int, is_whole: bool, needs: Needs
) -> Iterator[Layout]:
    if members == 1 or _most_together(kinds, needs) >= members:
        parts = [gpu_part_on(kind.spec, needs) for kind in kinds]
        hosts, tiers = sum(kind.bit for kind in kinds), tuple(k.tier for k in kinds if k.tier)
        yield Layout(members, width // members, is_whole, hosts, tiers, (min(parts), max(parts)))


def _most_together(kinds: list[_HostKind], needs: Needs) -> int:
    groups = Counter[str | None]()
    for kind in kinds:
        groups[label_value(kind.spec.labels, needs.within)] += kind.most
    return max(groups.values(), default=0)


def _why_wrong_size(
    unit: Unit, kinds: list[_HostKind], hosts: str, width: int, needs: Needs
) -> str:
    sizes = sorted({kind.size for kind in kinds})
    asked, have = plural(width, unit), " or ".join(map(str, sizes))
    together = f" in one {needs.within}" if needs.within else ""
    if needs.hosts:
        each = width // needs.hosts
        most = _most_together([kind for kind in kinds if kind.size >= each], needs)
        return (
            f"it needs {plural(needs.hosts, 'host')} with {plural(each, unit)}{together}, and "
            f"there {'is' if most == 1 else 'are'} {most}: {hosts} have {have}. Ask for less."
        )
    if needs.shares_gpus:
        return f"parts of {asked} fit no host: {hosts} have {have}. Say how many hosts to use."
    most_of = {s: _most_together([k for k in kinds if k.size == s], needs) for s in sizes}
    widest = max(size * count for size, count in most_of.items())
    if width > widest:
        return (
            f"a job of {asked} is too wide: the {hosts} can give one job {widest:,}{together}. "
            "Ask for less."
        )
    fewer = max(min(count, width // size) * size for size, count in most_of.items())
    more = min(-(-width // s) * s for s, count in most_of.items() if s * count >= width)
    return (
        f"a job of {asked} fits no host: {hosts} have {have}, and a wider job takes them whole. "
        f"Ask for {fewer} or {more}."
    )
