"""What each tier supplied over the whole trace, and what that cost."""

from tenure.schemas.config import Config
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Outcome
from tenure.schemas.pools import Tier
from tenure.schemas.units import HOUR
from tenure.services.simulator.schedule import Schedule
from tenure.services.simulator.scoring.capacity import Span, most_at_once


class Bill(Frozen, frozen=True):
    """A host is paid for from its grow to its shrink, as against the spending cap."""

    pool: str
    tier: str
    hosts: int  # that joined
    most_hosts: int
    never_joined: int
    reclaimed: int
    runs_reclaimed: int
    runs_lost: int  # of those, the ones that had not left when the notice ended
    host_hours: float
    cost: float


def bills(config: Config, schedule: Schedule) -> list[Bill]:
    return [_bill(pool.name, tier, schedule) for pool in config.pools for tier in pool.tiers]


def _bill(pool: str, tier: Tier, schedule: Schedule) -> Bill:
    rentals = [each for each in schedule.rentals if (each.pool, each.tier) == (pool, tier)]
    stays = [Span(each.joined, each.until, 1) for each in rentals if each.joined is not None]
    reclaimed = {each.host for each in rentals if each.reclaimed}
    runs = (run for job in schedule.jobs for run in job.runs if run.reclaimed)
    cut = [run for run in runs if any(member.host in reclaimed for member in run.members)]
    hours = sum(each.until - each.asked for each in rentals) / HOUR
    return Bill(
        pool=pool,
        tier=tier.name,
        hosts=len(stays),
        most_hosts=most_at_once(stays),
        never_joined=len(rentals) - len(stays),
        reclaimed=len(reclaimed),
        runs_reclaimed=len(cut),
        runs_lost=sum(run.outcome is Outcome.LOST for run in cut),
        host_hours=round(hours, 2),
        cost=round(hours * tier.price, 2),
    )
