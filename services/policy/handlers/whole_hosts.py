"""Rounds an exclusive job, or role, up to whole hosts: the smallest that have what it asks for."""

from collections.abc import Iterator
from typing import TypeVar

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import width_of
from tenure.projections.state.pool import Pool
from tenure.schemas.jobs import JobRequest
from tenure.schemas.needs import need_faults
from tenure.schemas.roles import JobRole
from tenure.schemas.units import WHOLE
from tenure.services.policy.placement.layouts import host_sizes, layouts_of

Asker = TypeVar("Asker", JobRequest, JobRole)


def with_whole_hosts(cluster: Cluster, request: JobRequest) -> JobRequest:
    """What no host suits gets the last size that was tried, and admission says what that lacks."""
    if not (request.needs.exclusive or any(role.needs.exclusive for role in request.roles)):
        return request
    pools = [
        pool
        for pool in cluster.pools_for(1)
        if (pool.name in request.pools if request.pools else not pool.config.by_request)
    ]
    if not request.roles:
        return _rounded_up(pools, request, request)
    roles = tuple(_rounded_up(pools, role, request) for role in request.roles)
    added = sum(new.gpus - old.gpus for new, old in zip(roles, request.roles, strict=True))
    return replace(request, roles=roles, gpus=request.gpus + added)


def _rounded_up(pools: list[Pool], asker: Asker, job: JobRequest) -> Asker:
    if not asker.needs.exclusive:
        return asker
    tried = asker
    for larger in _whole_sizes(pools, asker):
        needs = larger.needs_in(job.needs) if isinstance(larger, JobRole) else larger.needs
        if any(need_faults(needs, larger.gpus)):
            continue
        tried, shape = larger, (width_of(larger), needs)
        if any(layouts_of(pool.for_gpus(larger.gpus), shape) for pool in pools):
            break
    return tried


def _whole_sizes(pools: list[Pool], asker: Asker) -> Iterator[Asker]:
    """From the smallest. If it names no number of hosts, the fewest hosts come first."""
    needs, sizes = asker.needs, sorted({size for pool in pools for size in host_sizes(pool)})
    for gpus, cpus in sizes:
        if not (gpus or asker.gpus) and cpus * WHOLE >= needs.millicpus:
            yield replace(asker, needs=replace(needs, millicpus=cpus * WHOLE))
    with_gpus = {(needs.hosts or max(1, -(-asker.gpus // g)), g) for g, _ in sizes if g}
    for hosts, gpus in sorted(with_gpus):
        if hosts * gpus >= asker.gpus:
            yield replace(asker, gpus=hosts * gpus, needs=replace(needs, hosts=hosts))
