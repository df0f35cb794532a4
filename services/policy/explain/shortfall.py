"""Why a job cannot have free slots now: the first filter that leaves too little, with numbers."""

from tenure.projections.state.allocations import CPUS, MEMORY, Allocation
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import Slots, lowest
from tenure.schemas.units import WHOLE, format_size
from tenure.schemas.wording import first_few, plural
from tenure.services.policy.explain.taken_hosts import describe_cpu_jobs
from tenure.services.policy.placement import topology
from tenure.services.policy.placement.amounts import shortage
from tenure.services.policy.placement.layouts import Layout, layouts_of, suited_hosts
from tenure.services.policy.placement.offers import gpu_part_on, grant
from tenure.services.policy.placement.search import Search
from tenure.services.policy.pool_snapshot import PoolSnapshot


def shortfall(snapshot: PoolSnapshot, job: Job) -> str:
    if job.request.roles:
        return _shortfall_of_roles(snapshot, job)
    pool, unit, needs = snapshot.pool, snapshot.pool.unit, job.request.needs
    layout = layouts_of(pool, job.shape)[0]
    hosts = [slots for slots in suited_hosts(pool, job) if slots.ready]
    ready = pool.by_size.hosts_from(1).bit_count()
    where = f" on the {plural(len(hosts), 'host')} of {ready} that suit it" * (len(hosts) < ready)
    large = [slots for slots in hosts if _usable(slots, job).bit_count() >= layout.each]
    if not large and needs.shares_gpus:
        left = (WHOLE if s.free else max(s.shared_left.values(), default=0) for s in hosts)
        if 0 < (most := max(left, default=0)) < layout.gpu_parts[0]:
            return f"no GPU has more than {most / WHOLE:g} left{where}"
    if not any(_usable(slots, job) for slots in hosts):
        return f"no {unit} is free{where}"
    if closing := [s.host for s in large if not snapshot.has_time_for(s, job, snapshot.now)]:
        return f"it could not be gone from {first_few(closing)} before the maintenance there"
    if layout.members > 1 and (lack := _shortfall_of_hosts(job, layout, large)):
        return lack
    if not large:
        most = max(_usable(slots, job).bit_count() for slots in hosts)
        return f"no host has more than {plural(most, unit)} free{where}"
    unreserved = [s for s in large if _unreserved(s, job).bit_count() >= layout.each]
    if not unreserved:
        return f"the free {unit}s are reserved for a job that starts before this one could be gone"
    for slots in unreserved:
        if lack := _shortfall_of_amounts(slots, job, layout):
            return f"{slots.host} has the {unit}s, but {lack}"
    if needs.devices:
        return f"the hosts with {unit}s free have too few of its devices free"
    return f"the debug lane keeps {plural(snapshot.headroom, unit)} free"


def _shortfall_of_roles(snapshot: PoolSnapshot, job: Job) -> str:
    for role in job.request.roles:
        own, alone = snapshot.of(snapshot.pool.for_gpus(role.gpus)), job.as_role(role)
        if not Search(own, alone).free():
            return f"for {role.name}, {shortfall(own, alone)}"
    return "there is room for each of its roles, but not for all at once"


def _usable(slots: Slots, job: Job) -> int:
    return slots.with_room_for(gpu_part_on(slots.spec, job.request.needs))


def _unreserved(slots: Slots, job: Job) -> int:
    return _usable(slots, job) & ~slots.reserved_mask


def _shortfall_of_hosts(job: Job, layout: Layout, large: list[Slots]) -> str | None:
    within = job.request.needs.within
    free = [s for s in large if not s.reserved_mask and layout.hosts >> s.number & 1]
    most = max(map(len, topology.grouped(free, within)), default=0)
    if most >= layout.members:
        return None
    what = "whole hosts" if layout.is_whole else f"hosts with {layout.each} free on each"
    together = f" in one {within}" if within else ""
    return f"it needs {layout.members} {what}{together}, and {most} can be had"


def _shortfall_of_amounts(slots: Slots, job: Job, layout: Layout) -> str | None:
    if in_way := describe_cpu_jobs(slots, job):
        return in_way
    mask = lowest(_unreserved(slots, job), layout.each)
    lack = shortage(slots, Allocation(job, mask, grant(job.request, slots, mask)), set())
    if MEMORY in lack:
        return f"is {format_size(lack[MEMORY])} short of memory"
    return f"is {plural(lack[CPUS] / WHOLE, 'CPU')} short" if CPUS in lack else None
