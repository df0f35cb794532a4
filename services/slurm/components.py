"""What a job holds, in Slurm's terms: its components, and the nodes of each.

Only a heterogeneous job has more than one component. In Tenure a job's hosts are alike, so a job
whose nodes differ has a role for each run of like nodes, and those are in the order of its nodes.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice, takewhile
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from tenure.schemas.http.jobs import JobSummary
from tenure.schemas.units import MiB
from tenure.services.slurm.plan import SlurmNotes, TaskLayout
from tenure.services.slurm.resources import spread


class Node(NamedTuple):
    """A job's part of one host. An amount is 0 if it is not known."""

    host: str
    cpus: int
    gpus: int
    memory: MiB


class Component(NamedTuple):
    """`layout` has the CPUs and GPUs that it holds on `hosts`, and not what it asked for."""

    layout: TaskLayout
    hosts: tuple[str, ...]
    memory: MiB = 0  # on the node that has the least


def role_name(number: int) -> str:
    return f"nodes{number}"


def held_nodes(job: JobSummary) -> list[Node]:
    """What the job's last run was granted."""
    if not job.grants:
        gpus, memory = job.gpu_count // max(1, len(job.last_hosts)), job.memory_mib or 0
        return [Node(host, ceil(job.cpus or 1), gpus, memory) for host in job.last_hosts]
    order = {role.name: number for number, role in enumerate(job.roles)}
    nodes: dict[str, Node] = {}
    for grant in sorted(job.grants, key=lambda grant: order.get(grant.role, 0)):
        host, cpus, gpus, memory = nodes.get(grant.host, Node(grant.host, 0, 0, 0))
        more = cpus + ceil(grant.cpus), gpus + len(grant.gpus), memory + grant.memory_mib
        nodes[host] = Node(host, *more)
    return list(nodes.values())


def asked_nodes(job: JobSummary) -> list[Node]:
    """What a waiting job asks for. The nodes have no names yet."""
    parts = [(role.gpus, role.needs) for role in job.roles] or [(job.gpu_count, job.needs)]
    return [
        Node("", ceil(needs.cpus), gpus // (needs.hosts or 1), needs.memory_mib)
        for gpus, needs in parts
        for _ in range(needs.hosts or 1)
    ]


def by_component(notes: SlurmNotes, nodes: Sequence[Node]) -> list[list[Node]]:
    """A node whose CPUs are not known has those that its tasks need."""
    rest, (*first, last) = iter(nodes), notes.layouts
    groups = [*(list(islice(rest, len(layout.tasks))) for layout in first), list(rest)]
    return [
        [node._replace(cpus=node.cpus or layout.cpus) for node in group]
        for layout, group in zip((*first, last), groups, strict=True)
    ]


def held_components(notes: SlurmNotes, nodes: Sequence[Node]) -> list[Component]:
    return [
        Component(
            _on_nodes(layout, own),
            tuple(node.host for node in own),
            min(node.memory for node in own),
        )
        for layout, own in zip(notes.layouts, by_component(notes, nodes), strict=True)
    ]


def _on_nodes(layout: TaskLayout, nodes: Sequence[Node]) -> TaskLayout:
    if len(nodes) != len(layout.tasks):  # `tenure change` gave the job another number of hosts.
        layout = replace(layout, tasks=spread(max(sum(layout.tasks), len(nodes)), len(nodes)))
    return layout.with_nodes([node.cpus for node in nodes], [node.gpus for node in nodes])


def own_components(notes: SlurmNotes, job: JobSummary | None) -> list[Component]:
    """For a job's main process. `job` is None if the API did not answer."""
    if job and job.run == int(os.environ["TENURE_RUN"]):
        return held_components(notes, held_nodes(job))
    return held_components(notes, list(_nodes_in_variables(notes)))


def _nodes_in_variables(notes: SlurmNotes) -> Iterator[Node]:
    """The variables give only this host's amounts, so nodes that may differ get what they asked."""
    env = os.environ
    of_roles = (env.get(f"TENURE_ROLE_{role_name(n).upper()}_HOSTS", "") for n in count())
    if hosts := ",".join(takewhile(bool, of_roles)):
        asked = chain(*(zip(x.cpus_by_node, x.gpus_by_node, strict=True) for x in notes.layouts))
        return (Node(host, *next(asked), 0) for host in hosts.split(","))
    visible = env.get("CUDA_VISIBLE_DEVICES") or env.get("ROCR_VISIBLE_DEVICES")
    cpus, memory = (int(env.get(name, 0)) for name in ("TENURE_CPUS", "TENURE_MEMORY_MIB"))
    gpus = len(visible.split(",")) if visible else 0
    return (Node(host, cpus, gpus, memory) for host in env["TENURE_HOSTS"].split(","))
