"""Gives a run its ports: one at which its processes meet, one for each role, and its endpoints'."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas.endpoints import Endpoint
from tenure.schemas.jobs import Member, Rendezvous, hosts_of_role
from tenure.schemas.roles import RoleHosts
from tenure.schemas.units import Millis
from tenure.services.policy import tuning


def rendezvous_for(
    cluster: Cluster, now: Millis, job: Job, members: Sequence[Member]
) -> Rendezvous | None:
    """A job with no command, as in a simulation, has none."""
    if (request := job.request).command is None:
        return None

    def address(host: str) -> str:
        return cluster.hosts[host].spec.address or host

    kept = job.ports_in_image if job.image else ()  # A restored process listens where it did.
    ports, roles, endpoints = free_ports(cluster, now, kept), [], []
    first_port = next(ports)
    for role in request.roles:
        hosts, port = hosts_of_role(members, role.name), first_port if role.leader else next(ports)
        roles.append(RoleHosts(role.name, hosts, tuple(map(address, hosts)), port, role.leader))
    for named, earlier in zip_longest(request.command.endpoints, kept):
        host = hosts_of_role(members, named.role)[0] if named.role else members[0].host
        port = named.port or earlier or next(ports)
        endpoints.append(Endpoint(named.name, host, address(host), port))
    return Rendezvous(address(members[0].host), first_port, tuple(roles), tuple(endpoints))


def free_ports(cluster: Cluster, now: Millis, kept: Sequence[int] = ()) -> Iterator[int]:
    """Each is the least used of a few. The time chooses which, since the core has no randomness."""
    ports = range(cluster.config.jobs.first_port, cluster.config.jobs.last_port + 1)
    start = now + cluster.decisions_at_time if now == cluster.time else now
    given = set(kept)
    while True:
        tried = (
            ports[(start + step) % len(ports)] for step in range(tuning.PORTS_TRIED + len(given))
        )
        port = min(tried, key=lambda port: (port in given, cluster.ports[port]))
        given.add(port)
        yield port
