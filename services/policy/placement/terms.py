"""What one search may take, and what it gets: an offer from a host, a spot for the whole job."""

from collections.abc import Iterable, Mapping

from tenure.projections.folds.jobs import Job
from tenure.projections.folds.slots import Slots
from tenure.projections.folds.stakes import Mask
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Member
from tenure.schemas.needs import Needs, Packing
from tenure.schemas.units import NEVER, Millis
from tenure.services.policy.placement.cover import cost_of
from tenure.services.policy.placement.grants import grant
from tenure.services.policy.view import View

_SPREAD = Packing.SPREAD


class Offer(Frozen, frozen=True):
    slots: Slots
    mask: Mask
    ready: Millis  # when it can be clear
    cost: float = 0.0
    is_free: bool = True
    victims: tuple[int, ...] = ()  # that must go though they do not hold those slots whole
    devices: tuple[int, ...] = ()


class Spot(Frozen, frozen=True):
    members: tuple[Member, ...]
    ready: Millis
    cost: float
    is_free: bool = False
    victims: tuple[int, ...] = ()


class Terms(Frozen, frozen=True):
    view: View
    job: Job
    needs: Needs
    in_lane: bool
    until: Millis  # when the job could be gone again
    victims: Mapping[int, Job] | None  # budgeted ones; None if nobody may go

    @property
    def spreads_hosts(self) -> bool:
        return (self.needs.host_packing or self.view.pool.config.host_packing) is _SPREAD

    @property
    def spreads_gpus(self) -> bool:
        return (self.needs.gpu_packing or self.view.pool.config.gpu_packing) is _SPREAD

    def cost_of(self, holder: Job) -> float | None:
        """What is lost if this run must go, or None if it may not be taken."""
        run = holder.running
        if self.victims is None:
            return None
        if run.notice is not None:
            may_take = not self.view.is_overdue(holder)
        elif holder.min_runtime and not run.demoted:
            may_take = holder.id in self.victims
        else:
            may_take = not (self.in_lane and len(run.members) > 1)
        return cost_of(self.view, holder) if may_take else None

    def eviction(self, holders: Iterable[Job]) -> tuple[Millis, float] | None:
        """When all these runs could be gone, and at what cost."""
        now = ready = self.view.now
        total = 0.0
        for holder in holders:
            if (cost := self.cost_of(holder)) is None:
                return None
            ready, total = max(ready, holder.gone_by(now)), total + cost
        return ready, total

    def barred(self, slots: Slots, shares: bool = False) -> Mask:
        """The slots that are avoided, or promised to others before the job could be gone."""
        mask = slots.avoided
        for claim in slots.claims.values():
            if claim.job is self.job or (shares and claim.is_shared):
                continue
            if self.until == NEVER or self.view.pool.outlook(claim.job).lent_until < self.until:
                mask |= claim.mask
        return mask

    def spot_on(self, offer: Offer) -> Spot:
        member = grant(self.job.request, offer.slots, offer.mask, offer.devices)
        return Spot((member,), offer.ready, offer.cost, offer.is_free, offer.victims)

    def spot_across(self, offers: Iterable[Offer], ready: Millis, cost: float) -> Spot:
        offers = sorted(offers, key=lambda offer: offer.slots.sort_key)
        return Spot(
            tuple(grant(self.job.request, each.slots, each.mask, each.devices) for each in offers),
            ready,
            cost,
            all(offer.is_free for offer in offers),
            tuple(sorted({id for offer in offers for id in offer.victims})),
        )
