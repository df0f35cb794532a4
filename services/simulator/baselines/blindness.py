"""The cluster as a baseline sees it, one pool of fixed hosts, and what it thereby ignores."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.config import Budget
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.services.simulator.trace import TraceJob
from tenure.services.simulator.wishes import COLUMNS, cells_of


def as_one_pool(cluster: ClusterFile) -> ClusterFile:
    budgets = tuple(Budget(budget.name, budget.weight) for budget in cluster.config.budgets)
    hosts = tuple(replace(host, pool=DEFAULT_POOL) for host in cluster.hosts)
    return ClusterFile(replace(cluster.config, budgets=budgets, pools=()), hosts)


def ignored(cluster: ClusterFile, trace: Sequence[TraceJob]) -> Iterator[str]:
    config = cluster.config
    has_rules = any(pool.weights or pool.by_request for pool in config.pools)
    if has_rules or len({host.pool for host in cluster.hosts}) > 1:
        yield "pools"
    if any(pool.tiers for pool in config.pools):
        yield "tiers"
    if any(budget.caps for budget in config.budgets):
        yield "caps"
    if any(budget.order for budget in config.budgets):
        yield "queue orders"
    used = {name for wishes in {row.wishes for row in trace} for name in cells_of(wishes)}
    yield from (f"the column {name}" for name in COLUMNS if name in used)
