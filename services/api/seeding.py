"""Gives a new cluster the usage from before it. Sending the same again changes nothing."""

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.pool import Unit
from tenure.schemas.cluster_views import MAX_SEEDED_HOURS, MAX_SEEDED_USES, SeedRequest, SeedResult
from tenure.schemas.errors import BadInput
from tenure.schemas.events import UsageSeeded
from tenure.schemas.hosts import DEFAULT_POOL
from tenure.schemas.limits import MAX_TEXT_LENGTH
from tenure.schemas.usage import PastUse
from tenure.services.api import checks
from tenure.services.api.backend import Backend
from tenure.services.api.budget_views import has_gpus, no_such_pool
from tenure.services.policy.admission import budget_fault

MAX_GPU_SECONDS = 2**33  # in an hour


async def seed(backend: Backend, asked: SeedRequest, by: str) -> SeedResult:
    await backend.follower.level()
    _check(backend.cluster, asked.uses)
    pool = _pool(backend.cluster, asked.pool)
    known = backend.cluster.pools[pool, Unit.GPU].ledger.turns
    skipped = tuple(turn for turn in map(_turn, asked.uses) if turn in known)
    new = tuple(use for use in asked.uses if _turn(use) not in known)
    if new:
        await backend.asker.ask(UsageSeeded(pool, new, by))
    return SeedResult(pool, tuple(map(_turn, new)), skipped)


def _check(cluster: Cluster, uses: tuple[PastUse, ...]) -> None:
    if len(uses) > MAX_SEEDED_USES:
        raise BadInput(f"there are {len(uses):,} `uses`. Send at most {MAX_SEEDED_USES} at once.")
    if len(set(map(_turn, uses))) < len(uses):
        raise BadInput("`uses` has a budget and user twice. Add their hours up into one.")
    for use in uses:
        checks.check_user(use.user)
        if use.budget not in cluster.leaves:
            raise BadInput(budget_fault(cluster, use.budget[:MAX_TEXT_LENGTH]))
        if len(use.gpu_seconds) > MAX_SEEDED_HOURS:
            raise BadInput(f"`gpu_seconds` is too long. Give at most {MAX_SEEDED_HOURS:,} hours.")
        for amount in use.gpu_seconds:
            checks.check_range("gpu_seconds", amount, most=MAX_GPU_SECONDS)


def _pool(cluster: Cluster, name: str | None) -> str:
    if name is not None:
        if (name, Unit.GPU) not in cluster.pools:
            raise no_such_pool(cluster, name)
        return name
    names = [pool.name for pool in cluster.pools_for(gpus=1) if has_gpus(pool)]
    if len(names) > 1:
        raise BadInput(f"several pools have GPUs. Name the pool to seed: {', '.join(names)}.")
    return names[0] if names else DEFAULT_POOL


def _turn(use: PastUse) -> tuple[str, str]:
    return use.budget, use.user
