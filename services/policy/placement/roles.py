"""Places a job's roles: each in turn, by the search for a plain job, beside those before it."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from tenure.projections.state.allocations import ALL, Mask
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import Slots, mask_of
from tenure.schemas.jobs import Member
from tenure.schemas.roles import RolePart
from tenure.schemas.wording import natural_key
from tenure.services.policy.placement.layouts import in_placing_order, ready_hosts_for_roles
from tenure.services.policy.placement.offers import Placement, SearchScope

Search = Callable[[SearchScope], Placement | None]


def across_roles(scope: SearchScope, search: Search) -> Placement | None:
    """The best hosts for one role may leave none for another, even in an empty pool.

    So the second try is on hosts where all the roles are known to fit, and no such job starves.
    """
    if found := _in_turn(scope, search, {}):
        return found
    packed = ready_hosts_for_roles(scope.snapshot.pool, scope.job.shape)
    return _in_turn(scope, search, packed) if packed else None


def _in_turn(scope: SearchScope, search: Search, hosts: Mapping[str, Mask]) -> Placement | None:
    snapshot, job = scope.snapshot, scope.job
    held: dict[Slots, Member] = {}
    avoided, placements = dict(scope.avoided or {}), []
    for role in in_placing_order(snapshot.pool, job.shape):
        part, own = job.as_role(role), snapshot.of(snapshot.pool.for_gpus(role.gpus))
        alone = replace(scope, snapshot=own, job=part, needs=part.request.needs, avoided=avoided)
        used = mask_of(slots.number for slots in held) if job.request.needs.roles_apart else 0
        alone = replace(alone, hosts=hosts.get(role.name, ALL) & ~used, role_of=job, earlier=held)
        if not (found := search(alone)):
            return None
        placements.append(found)
        for member in found.members:
            slots = own.pool.hosts[member.host]
            before = held[slots].roles if slots in held else ()
            held[slots] = Member.of_roles(member.host, (*before, member.as_role(role.name)))
            if slots.is_taken_for(part):
                avoided[slots.twin] = ALL
    ready = max(each.ready for each in placements)
    if not all(snapshot.has_time_for(slots, job, ready) for slots in held):
        return None
    return Placement(
        members=_by_host(job, held),
        ready=ready,
        cost=sum(each.cost for each in placements),
        is_free=all(each.is_free for each in placements),
        victims=tuple(sorted({id for each in placements for id in each.victims})),
    )


def _by_host(job: Job, held: dict[Slots, Member]) -> tuple[Member, ...]:
    """The leader's hosts come first, so that the first host of the run is its first."""
    leader = next(role.name for role in job.request.roles if role.leader)
    parts: dict[str, list[RolePart]] = {}
    for member in held.values():
        parts.setdefault(member.host, []).extend(member.roles)

    def rank(host: str) -> tuple[bool, object]:
        return all(each.role != leader for each in parts[host]), natural_key(host)

    return tuple(Member.of_roles(host, parts[host]) for host in sorted(parts, key=rank))
