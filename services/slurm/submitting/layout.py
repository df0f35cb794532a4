"""Decides how many nodes a job gets, and the tasks, CPUs and GPUs on each."""

from functools import cached_property

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.http.hosts import HostView, PoolView
from tenure.schemas.jobs import JobState
from tenure.schemas.wording import plural
from tenure.services.client.client import Client
from tenure.services.slurm.messages import warn
from tenure.services.slurm.plan import TaskLayout
from tenure.services.slurm.resources import ResourceRequest, spread

MAX_NODES = 10_000


class Partitions:
    """The pools that a job may use. Their hosts are fetched only if they are needed."""

    def __init__(self, client: Client, names: list[str]) -> None:
        self.client = client
        every = {pool.name: pool for pool in client.pools()}
        if not every:
            raise BadInput("no host has joined the cluster yet. Start `tenure agent` on one.")
        self.names = _check_names(names, list(every))
        open_to_all = [pool for pool in every.values() if not pool.by_request]
        self.pools: list[PoolView] = [every[name] for name in self.names] or open_to_all
        self._caps = {name: pool.max_min_runtime for name, pool in every.items()}

    def caps_for(self, layout: TaskLayout) -> list[float]:
        """The caps on minimum runtime of the pools that have such nodes, or may grow them."""
        if len(caps := set(self._caps.values())) == 1:
            return list(caps)
        suited = {host.pool for host in self.hosts if _fits(layout, host)}
        pools = [pool for pool in self.pools if pool.tiers or pool.name in suited]
        return [pool.max_min_runtime for pool in pools] or list(caps)

    def caps_of_job(self, reference: str) -> list[float]:
        """The caps of the pools that are named, or else of those where the job runs or waits."""
        if len(caps := set(self._caps.values())) == 1:
            return list(caps)
        job = self.client.job(reference.removesuffix("_*"))
        names = self.names or (job.pools if job.state is JobState.QUEUED else [job.pool])
        return [self._caps[name] for name in names if name in self._caps] or list(caps)

    @cached_property
    def all_hosts(self) -> list[HostView]:
        return self.client.hosts()

    @cached_property
    def hosts(self) -> list[HostView]:
        names = {pool.name for pool in self.pools}
        return [host for host in self.all_hosts if host.pool in names]

    @property
    def can_grow(self) -> bool:
        """A pool that can grow may get hosts unlike any that it has now."""
        return any(pool.tiers for pool in self.pools)

    @property
    def knows_gpu_models(self) -> bool:
        """Pretend hosts have no GPU model, unless the configuration gives one."""
        return self.can_grow or any(host.gpu_model for host in self.hosts)


def _check_names(partitions: list[str], pools: list[str]) -> list[str]:
    """On a cluster with only the default pool, any partition's name is taken to mean that."""
    unknown = [name for name in partitions if name not in pools]
    if not unknown:
        return partitions
    if pools != [DEFAULT_POOL]:
        raise BadInput(
            f"invalid partition specified: {unknown[0]}. A partition is a pool, and here "
            f"they are: {', '.join(pools)}. Give --partition one, or leave it out to take any."
        )
    warn(f"--partition={unknown[0]} is ignored: all hosts are in the pool {DEFAULT_POOL}.")
    return pools


def _usable_cpus(host: HostView, gpus: int) -> int:
    """The most for a job that has this many of the host's GPUs."""
    if not gpus:
        return host.cpus_aside
    return host.cpus if gpus == host.gpus else max(1, host.cpus - host.cpus_aside)


def _fits(layout: TaskLayout, host: HostView) -> bool:
    return host.gpus >= layout.gpus and _usable_cpus(host, layout.gpus) >= layout.cpus


def lay_out(wanted: ResourceRequest, partitions: Partitions) -> TaskLayout:
    asked = min(wanted.nodes_implied(), MAX_NODES) or _fewest_nodes(wanted, partitions)
    layout = _layout_on(wanted, asked)
    nodes = len(layout.tasks)
    if nodes < wanted.nodes:
        warn(f"--nodes is cut to {nodes}, as there are {plural(wanted.tasks, 'task')}.")
    if 0 < wanted.tasks_per_node < layout.tasks[0]:
        raise BadInput(
            f"{wanted.tasks} tasks do not fit {plural(nodes, 'node')} with --ntasks-per-node="
            f"{wanted.tasks_per_node}. Change one of them."
        )
    if wanted.gpus and wanted.gpus != layout.gpus * nodes:
        raise BadInput(
            f"--gpus={wanted.gpus} cannot be the same on each of {plural(nodes, 'node')}. "
            "Use --gpus-per-node."
        )
    if layout.cpus > 1 and not partitions.can_grow:
        _check_cpus(layout, partitions)
    return layout


def _layout_on(wanted: ResourceRequest, nodes: int) -> TaskLayout:
    count = wanted.tasks_on(nodes) or nodes
    tasks = spread(count, min(nodes, count))
    gpus, each = wanted.gpus_on_each(tasks), wanted.cpus_per_task or 1
    return TaskLayout(
        tasks=tasks,
        cpus=max(tasks[0] * each, gpus * wanted.cpus_per_gpu, wanted.cpus_per_node),
        gpus=gpus,
        cpus_per_task=each,
        gpus_per_task=wanted.gpus_per_task,
        tasks_per_gpu=wanted.tasks_per_gpu,
    )


def _fewest_nodes(wanted: ResourceRequest, partitions: Partitions) -> int:
    """If no number of nodes fits it gives 1, so that the refusal quotes what was asked."""
    if (most := max(wanted.tasks, wanted.gpus)) > 1:
        kinds = {(h.gpus, h.cpus, h.cpus_aside): h for h in partitions.hosts}.values()
        for nodes in range(1, min(most, len(partitions.hosts)) + 1):
            layout = _layout_on(wanted, nodes)
            if wanted.gpus % nodes == 0 and any(_fits(layout, host) for host in kinds):
                return nodes
    return 1


def _check_cpus(layout: TaskLayout, partitions: Partitions) -> None:
    """In Slurm any job may take all of a node's CPUs, so this refusal needs a full explanation."""
    with_gpus = layout.gpus > 0
    hosts = [host for host in partitions.hosts if host.gpus >= layout.gpus]
    most = max((_usable_cpus(host, layout.gpus) for host in hosts), default=layout.cpus)
    if layout.cpus <= most:
        return
    other_pool = next((host.pool for host in partitions.all_hosts if _fits(layout, host)), None)
    remedies = [f"Ask for at most {most} on each node"]
    remedies += [f"use --partition={other_pool}"] if other_pool else []
    if not with_gpus and any(h.gpus and _usable_cpus(h, 1) >= layout.cpus for h in hosts):
        remedies.append("ask for a GPU too")
    elif whole := next((h for h in hosts if h.gpus and h.cpus >= layout.cpus), None):
        remedies.append(f"ask for all of a node's {plural(whole.gpus, 'GPU')}")
    pools = " or ".join(pool.name for pool in partitions.pools)
    raise BadInput(
        f"it asks for {layout.cpus} CPUs on a node, and hosts in {pools} set aside at most {most} "
        f"for jobs with {'GPUs' if with_gpus else 'no GPU'}. {', or '.join(remedies)}."
    )
