"""Lays a wish out on nodes that are all alike, as a gang's are."""

from functools import cached_property

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.http.hosts import HostView, PoolView
from tenure.schemas.wording import plural
from tenure.services.client.client import Client
from tenure.services.slurm.messages import Voice
from tenure.services.slurm.plan import TaskLayout
from tenure.services.slurm.resources import ResourceRequest, spread

MAX_NODES = 10_000


class Partitions:
    def __init__(self, client: Client, partitions: list[str], voice: Voice) -> None:
        self.client = client
        every = {pool.name: pool for pool in client.pools()}
        if not every:
            raise BadInput("no host has joined the cluster yet. Start `tenure agent` on one.")
        self.partitions = _known(partitions, list(every), voice)
        unasked = [pool for pool in every.values() if not pool.by_request]
        self.pools: list[PoolView] = [every[name] for name in self.partitions] or unasked
        self.max_min_runtime = next(iter(every.values())).max_min_runtime

    @cached_property
    def all_hosts(self) -> list[HostView]:
        return self.client.hosts()

    @cached_property
    def hosts(self) -> list[HostView]:
        names = {pool.name for pool in self.pools}
        return [host for host in self.all_hosts if host.pool in names]

    @property
    def can_grow(self) -> bool:
        """If so, it may come to have hosts unlike any that it has now."""
        return any(pool.tiers for pool in self.pools)

    @property
    def knows_gpu_models(self) -> bool:
        """Pretend hosts have none, unless their table gives one."""
        return self.can_grow or any(host.gpu_model for host in self.hosts)


def lay_out(wish: ResourceRequest, site: Partitions, voice: Voice) -> TaskLayout:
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


def _on(wish: ResourceRequest, nodes: int) -> TaskLayout:
    count = wish.tasks_on(nodes) or nodes
    tasks = spread(count, min(nodes, count))
    gpus, each = wish.gpus_on_each(tasks), wish.cpus_per_task or 1
    return TaskLayout(
        tasks=tasks,
        cpus=max(tasks[0] * each, gpus * wish.cpus_per_gpu, wish.cpus_per_node),
        gpus=gpus,
        cpus_per_task=each,
        gpus_per_task=wish.gpus_per_task,
        tasks_per_gpu=wish.tasks_per_gpu,
    )


def _fewest_nodes(wish: ResourceRequest, site: Partitions) -> int:
    """Or 1 if no number will do, so that the refusal speaks of what was asked."""
    if max(wish.tasks, wish.gpus) > 1:
        kinds = {(host.gpus, host.cpus, host.cpus_aside): host for host in site.hosts}.values()
        for nodes in range(1, min(max(wish.tasks, wish.gpus), len(site.hosts)) + 1):
            it = _on(wish, nodes)
            fits = (h.gpus >= it.gpus and cpus_for(h, it.gpus > 0) >= it.cpus for h in kinds)
            if wish.gpus % nodes == 0 and any(fits):
                return nodes
    return 1


def _check_cpus(layout: TaskLayout, site: Partitions) -> None:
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


# MERGED: The pools and hosts that a job may use, asked of the cluster only when they matter.


def _known(partitions: list[str], pools: list[str], voice: Voice) -> list[str]:
    """Where nobody has set up pools, any partition that a script names can mean only one thing."""
    unknown = [name for name in partitions if name not in pools]
    if not unknown:
        return partitions
    if pools != [DEFAULT_POOL]:
        raise BadInput(
            f"invalid partition specified: {unknown[0]}. A partition is a pool, and here "
            f"they are: {', '.join(pools)}. Give --partition one, or leave it out to take any."
        )
    voice.warn(f"--partition={unknown[0]} is ignored: all hosts are in the pool {DEFAULT_POOL}.")
    return pools


def cpus_for(host: HostView, with_gpus: bool) -> int:
    return max(1, host.cpus - host.cpus_aside) if with_gpus else host.cpus_aside
