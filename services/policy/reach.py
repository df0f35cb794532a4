"""Quick tests from the pool's indexes. Each says no only where a search must fail too."""

from tenure.projections.folds.slots import Tier
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy import shapes
from tenure.services.policy.view import View


def might_fit(view: View, tier: Tier, width: int) -> bool:
    if tier.open.total + tier.lent.total < width:
        return False
    if not shapes.is_gang(view.pool, width):
        return tier.lent.most() >= width or tier.open.most() >= width
    return any(
        (tier.open.hosts_with(size) | tier.lent.hosts_with(size)).bit_count() * size >= width
        for size in shapes.gang_sizes(view.pool, width)
    )


def longest_stay(view: View, tier: Tier, width: int) -> Millis:
    """How long a job from the queue could stay on slots of this tier, at the very most."""
    if not might_fit(view, tier, width):
        return 0
    pool = view.pool
    if shapes.is_gang(pool, width):
        if tier.open.total >= width:
            return NEVER
        lent = tier.lent.hosts_from(min(shapes.gang_sizes(pool, width)))
    elif tier.open.most() >= width and tier.open.total - width >= view.room:
        return NEVER
    else:
        lent = tier.lent.hosts_from(width)
    lenders = (job for job in pool.reserved.values() if pool.outlook(job).hosts & lent)
    return max(map(view.lent_until, lenders), default=0) - view.now if lent else 0
