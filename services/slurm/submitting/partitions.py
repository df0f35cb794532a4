"""The pools that a job may use, which Slurm calls partitions, and their hosts."""

from functools import cached_property

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.http.hosts import HostView, PoolView
from tenure.schemas.jobs import JobState
from tenure.services.client.client import Client
from tenure.services.slurm.listing.nodes import default_pool
from tenure.services.slurm.messages import warn


class Partitions:
    """Their hosts are fetched only if they are needed."""

    def __init__(self, client: Client, names: list[str]) -> None:
        self.client = client
        self._every = every = {pool.name: pool for pool in client.pools()}
        if not every:
            raise BadInput("no host has joined the cluster yet. Start `tenure agent` on one.")
        self.names = _check_names(names, list(every))
        self._caps = {name: pool.max_min_runtime for name, pool in every.items()}

    def keep_to_the_default(self) -> None:
        """With no partition named, use only the one that `sinfo` marks."""
        if not self.names and (default := default_pool(list(self._every.values()))):
            self.names = [default] if self._every[default].gpus and len(self._every) > 1 else []

    @property
    def pools(self) -> list[PoolView]:
        open_to_all = [pool for pool in self._every.values() if not pool.by_request]
        return [self._every[name] for name in self.names] or open_to_all

    @property
    def has_one_cap(self) -> bool:
        return len(set(self._caps.values())) == 1

    def caps_of(self, suited: set[str]) -> list[float]:
        """The caps on minimum runtime of the pools that have suited hosts, or may grow some."""
        pools = [pool for pool in self.pools if pool.tiers or pool.name in suited]
        return [pool.max_min_runtime for pool in pools] or list(self._caps.values())

    def caps_of_job(self, reference: str) -> list[float]:
        """The caps of the pools that are named, or else of those where the job runs or waits."""
        caps = list(self._caps.values())
        if self.has_one_cap:
            return caps
        job = self.client.job(reference.removesuffix("_*"))
        names = self.names or (job.pools if job.state is JobState.QUEUED else [job.pool])
        return [self._caps[name] for name in names if name in self._caps] or caps

    @cached_property
    def all_hosts(self) -> list[HostView]:
        return self.client.hosts()

    @property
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
