"""Roles: the parts of a job that differ in shape and command. They start and stop together.

A host may hold several roles of one run. It is still one `Member`, which says what each one has.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tenure.schemas.frozen import Frozen
from tenure.schemas.limits import MAX_ROLES
from tenure.schemas.needs import Needs, need_faults
from tenure.schemas.units import MiB, Parts

NAME_RULE = "Use up to 32 letters, digits, '_' and '-', starting with a letter."


class JobRole(Frozen, frozen=True, cache_hash=True):
    """What one role needs. `gpus` is its total, as for a job. The job ends with its `leader`."""

    name: str
    gpus: int = 0
    needs: Needs = Needs()
    leader: bool = False

    def needs_in(self, job: Needs) -> Needs:
        """Its needs, with what its job asks of every host."""
        own = self.needs
        return replace(
            own,
            labels=(*job.labels, *own.labels),
            gpu_models=own.gpu_models or (job.gpu_models if self.gpus else ()),
            host_packing=own.host_packing or job.host_packing,
            roles_apart=job.roles_apart,
        )


class RoleCommand(Frozen, frozen=True):
    """What a role runs. With no `argv`, that is the job's own command."""

    role: str
    argv: tuple[str, ...] = ()
    per_gpu: bool = False


class RolePart(Frozen, frozen=True):
    """What one role has on one host. The fields are those of `Member`."""

    role: str
    gpus: tuple[int, ...] = ()
    cpus: tuple[int, ...] = ()
    millicpus: Parts = 0
    memory_mib: MiB = 0
    devices: tuple[int, ...] = ()


class RoleHosts(Frozen, frozen=True):
    """Where a role runs, by rank. Its processes meet at `port` on the first of those hosts."""

    role: str
    hosts: tuple[str, ...]
    addresses: tuple[str, ...]
    port: int
    leader: bool = False


def is_name(text: str) -> bool:
    """Whether it can name a role or an endpoint, both of which become parts of variables' names."""
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", text) is not None


def in_variables(name: str) -> str:
    return name.upper().replace("-", "_")


def failed_role(detail: str) -> str:
    """The role that a supervisor has named at the start of an exit's `detail`, or nothing."""
    return found[1] if (found := re.match(r"in the role ([\w-]+)", detail)) else ""


def role_faults(roles: Sequence[JobRole], gpus: int, needs: Needs) -> Iterator[str]:
    """What is wrong on any cluster with these roles, of a job with these GPUs and needs."""
    if len(roles) > MAX_ROLES:
        yield f"it has {len(roles):,} roles. Use at most {MAX_ROLES}."
    for role in roles:
        if not is_name(role.name):
            yield f"{role.name[:40]!r} cannot name a role. {NAME_RULE}"
        if role.gpus < 0 or role.needs.shares_gpus:
            yield f"role {role.name} must ask for a whole number of GPUs, from 0 up."
        yield from (f"in role {role.name}, {each}" for each in need_faults(role.needs, role.gpus))
    if len({in_variables(role.name) for role in roles}) < len(roles):
        yield "two roles have names that differ only in case, or in '-' and '_'. Rename one."
    if (leaders := sum(role.leader for role in roles)) != 1:
        yield f"it has {leaders} leaders. Give `leader = true` to the one role that it ends with."
    for_all = Needs(labels=needs.labels, gpu_models=needs.gpu_models, roles_apart=needs.roles_apart)
    if gpus != sum(role.gpus for role in roles) or replace(needs, host_packing=None) != for_all:
        yield (
            "in a job with roles, each role gives its own GPUs, CPUs, memory, devices, hosts and "
            "`within`. Move that into a role."
        )
