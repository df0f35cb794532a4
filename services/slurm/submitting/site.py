"""The pools and hosts that a job may use, asked of the cluster only when they matter."""

from functools import cached_property

from tenure.schemas.cluster_views import HostView, PoolView
from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.services.client.client import Client
from tenure.services.slurm.voice import Voice


class Site:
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
