"""Quick tests from the pool's indexes. Each says no only where a search must fail too."""

from tenure.projections.folds.jobs import Shape
from tenure.projections.folds.slots import Kind
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy.placement.layouts import layouts_of
from tenure.services.policy.view import View


def might_fit(view: View, kind: Kind, shape: Shape) -> bool:
    width, needs = shape
    if kind.shared.total and needs.shares_gpus:
        return True
    if kind.open.total + kind.lent.total < width:
        return False
    for layout in layouts_of(view.pool, shape):
        hosts = kind.open.hosts_from(layout.each)
        if kind.lent.total:
            hosts |= kind.lent.hosts_from(layout.each)
        if (hosts & layout.hosts).bit_count() >= layout.members:
            return True
    return False


def longest_stay(view: View, kind: Kind, shape: Shape) -> Millis:
    """How long a job from the queue could stay on slots of this kind, at the very most."""
    if not might_fit(view, kind, shape):
        return 0
    pool, (width, needs) = view.pool, shape
    if needs.shares_gpus:
        return NEVER
    layout = layouts_of(pool, shape)[-1]
    if layout.members > 1:
        if kind.open.total >= width:
            return NEVER
    elif kind.open.hosts_from(width) and kind.open.total - width >= view.room:
        return NEVER
    lent = kind.lent.hosts_from(layout.each)
    if not lent:
        return 0
    return max([each.lent_until for each in pool.outlooks() if each.hosts & lent]) - view.now
