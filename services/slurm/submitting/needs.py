"""Turns a job's nodes into the keywords for what it needs: a gang if they are alike, else roles."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.limits import MAX_ROLES
from tenure.services.slurm.components import role_name
from tenure.services.slurm.submitting.constraints import avoiding, label_groups
from tenure.services.slurm.submitting.layout import ComponentRequest

Keywords = dict[str, Any]


def need_keywords(components: Sequence[ComponentRequest]) -> Keywords:
    parts = [part for each in components for part in _like_nodes(each)]
    if len(parts) == 1:
        return parts[0]
    if len(parts) > MAX_ROLES:
        raise BadInput(
            f"its nodes are of {len(parts)} kinds, and a job can have {MAX_ROLES}. "
            "Use fewer components, or a shorter --nodelist."
        )
    roles = {role_name(n): part | {"leader": n == 0} for n, part in enumerate(parts)}
    return {"roles": roles, "roles_apart": True}


def _like_nodes(component: ComponentRequest) -> Iterator[Keywords]:
    nodes, hosts = component.nodes(), component.filter
    for (node, labels), like in groupby(zip(nodes, _selectors(component), strict=False)):
        count = len(list(like))
        yield {
            "hosts": count,
            "gpus": node.gpus * count,
            "cpus": node.cpus or None,
            "memory": f"{node.memory}M" if node.memory else None,
            "exclusive": component.is_exclusive,
            "gpu_models": hosts.gpu_models,
            "devices": component.wanted.devices,
            "labels": (*labels, *hosts.labels),
        }


def _selectors(component: ComponentRequest) -> list[tuple[str, ...]]:
    """What --nodelist says of each node. The job gets all that it names, or as many as it needs."""
    named, count = component.wanted.on, len(component.layout.tasks)
    if len(named) > count:  # It may choose among as many as fit in one selector.
        named = named[: max(count, len(label_groups(named)[0]))]
    chosen = [(f"host={'|'.join(group)}",) for group in label_groups(named) for _ in group]
    return [*chosen, *[tuple(avoiding(named))] * (count - len(named))]
