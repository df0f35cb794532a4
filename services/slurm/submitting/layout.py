"""Lays a wish out on nodes that are all alike, as a gang's are."""

from tenure.schemas.errors import BadInput
from tenure.schemas.units import plural
from tenure.services.slurm.plan import Layout
from tenure.services.slurm.submitting.site import Site, cpus_for
from tenure.services.slurm.voice import Voice
from tenure.services.slurm.wish import Wish, spread

MAX_NODES = 10_000


def lay_out(wish: Wish, site: Site, voice: Voice) -> Layout:
    layout = _on(wish, min(wish.nodes_implied(), MAX_NODES) or _fewest_nodes(wish, site))
    nodes = len(layout.tasks)
    if nodes < wish.nodes:
        voice.warn(f"--nodes is cut to {nodes}, as there are {plural(wish.tasks, 'task')}.")
    if 0 < wish.tasks_per_node < layout.tasks[0]:
        raise BadInput(
            f"{wish.tasks} tasks do not fit {plural(nodes, 'node')} with --ntasks-per-node="
            f"{wish.tasks_per_node}. Change one of them."
        )
    if wish.gpus and wish.gpus != layout.gpus * nodes:
        raise BadInput(
            f"--gpus={wish.gpus} cannot be the same on each of {plural(nodes, 'node')}. "
            "Use --gpus-per-node."
        )
    if layout.cpus > 1 and not site.can_grow:
        _check_cpus(layout, site)
    return layout


def _on(wish: Wish, nodes: int) -> Layout:
    count = wish.tasks_on(nodes) or nodes
    tasks = spread(count, min(nodes, count))
    gpus, each = wish.gpus_on_each(tasks), wish.cpus_per_task or 1
    return Layout(
        tasks=tasks,
        cpus=max(tasks[0] * each, gpus * wish.cpus_per_gpu, wish.cpus_per_node),
        gpus=gpus,
        cpus_per_task=each,
        gpus_per_task=wish.gpus_per_task,
        tasks_per_gpu=wish.tasks_per_gpu,
    )


def _fewest_nodes(wish: Wish, site: Site) -> int:
    """Or 1 if no number will do, so that the refusal speaks of what was asked."""
    if max(wish.tasks, wish.gpus) > 1:
        kinds = {(host.gpus, host.cpus, host.cpus_aside): host for host in site.hosts}.values()
        for nodes in range(1, min(max(wish.tasks, wish.gpus), len(site.hosts)) + 1):
            it = _on(wish, nodes)
            fits = (h.gpus >= it.gpus and cpus_for(h, it.gpus > 0) >= it.cpus for h in kinds)
            if wish.gpus % nodes == 0 and any(fits):
                return nodes
    return 1


def _check_cpus(layout: Layout, site: Site) -> None:
    """In Slurm a job may take all of a node's CPUs, so this refusal comes as a surprise."""
    with_gpus = layout.gpus > 0
    hosts = [host for host in site.hosts if host.gpus >= layout.gpus]
    most = max((cpus_for(host, with_gpus) for host in hosts), default=layout.cpus)
    if layout.cpus <= most:
        return
    others = (h for h in site.all_hosts if h.gpus >= layout.gpus)
    roomy = next((h.pool for h in others if cpus_for(h, with_gpus) >= layout.cpus), None)
    remedies = [f"Ask for at most {most} on each node"]
    remedies += [f"use --partition={roomy}"] if roomy else []
    if not with_gpus and any(h.gpus and cpus_for(h, True) >= layout.cpus for h in hosts):
        remedies.append("ask for a GPU too")
    raise BadInput(
        f"it asks for {layout.cpus} CPUs on a node, and hosts in "
        f"{' or '.join(pool.name for pool in site.pools)} set aside at most {most} for jobs with "
        f"{'GPUs' if with_gpus else 'no GPU'}. {', or '.join(remedies)}."
    )
