"""The processes of a job with roles, on one host.

To torchrun and other frameworks, each role looks like a job of its own, with its own hosts, ranks
and port. So its command and variables are worked out as for a plain run of that role alone.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from tenure.schemas.assignment import AssignedRun, Launch
from tenure.schemas.jobs import Rendezvous
from tenure.schemas.roles import RoleCommand, RoleHosts, RolePart
from tenure.services.agent.runs import variables
from tenure.services.agent.runs.grant import Grant
from tenure.services.agent.supervisor.run_folder import RoleRank, RunRequest


def with_roles(
    request: RunRequest, run: AssignedRun, launch: Launch, host: str, grant: Grant
) -> RunRequest:
    if launch.command.first_host_only:  # Its one process starts the rest, so it sees all GPUs.
        return request
    ranks = list(_ranks(run, launch, host, grant))
    return request._replace(ranks=[own for own, _ in ranks], role_ranks=[rank for _, rank in ranks])


def _ranks(
    run: AssignedRun, launch: Launch, host: str, grant: Grant
) -> Iterator[tuple[variables.Variables, RoleRank]]:
    """The leader's come first, since `tenure exec` enters the container of the first."""
    assert run.rendezvous
    where = {each.role: each for each in run.rendezvous.roles}
    commands = {each.role: each for each in launch.command.roles}
    for part in sorted(run.roles, key=lambda part: not where[part.role].leader):
        role, granted = where[part.role], grant.roles[part.role]
        alone = _alone(run, launch, part, role, commands.get(part.role, RoleCommand(part.role)))
        own = granted.variables | variables.for_frameworks(*alone, host)
        own |= {"TENURE_ROLE": part.role, "TENURE_ROLE_RANK": str(role.hosts.index(host))}
        rank = RoleRank(variables.argv_of(*alone, host), role.leader, list(granted.gpus))
        yield from ((own | each, rank) for each in variables.for_each_process(*alone, host))


def _alone(
    run: AssignedRun, launch: Launch, part: RolePart, role: RoleHosts, own: RoleCommand
) -> tuple[AssignedRun, Launch]:
    rendezvous = Rendezvous(role.addresses[0], role.port)
    command = replace(launch.command, argv=own.argv or launch.command.argv, per_gpu=own.per_gpu)
    return (
        replace(run, gpus=part.gpus, hosts=role.hosts, rendezvous=rendezvous, roles=()),
        replace(launch, command=command),
    )
