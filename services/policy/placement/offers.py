"""What one search may take, and what it gets: an offer from a host, a spot for the whole job."""

from collections.abc import Iterable, Mapping

from tenure.projections.state.allocations import Mask
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import Slots, indices_of
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import JobRequest, Member
from tenure.schemas.needs import DeviceNeed, Needs, Packing, selects
from tenure.schemas.units import NEVER, WHOLE, Millis, Parts
from tenure.services.policy.placement.victims import cost_of
from tenure.services.policy.pool_snapshot import PoolSnapshot

_SPREAD = Packing.SPREAD


class Offer(Frozen, frozen=True):
    slots: Slots
    mask: Mask
    ready: Millis  # when it can be clear
    cost: float = 0.0
    is_free: bool = True
    victims: tuple[int, ...] = ()  # that must go though they do not hold those slots whole
    devices: tuple[int, ...] = ()


class Placement(Frozen, frozen=True):
    members: tuple[Member, ...]
    ready: Millis
    cost: float
    is_free: bool = False
    victims: tuple[int, ...] = ()


class SearchScope(Frozen, frozen=True):
    view: PoolSnapshot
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
        for claim in slots.reserved.values():
            if claim.job is self.job or (shares and claim.is_shared):
                continue
            if (
                self.until == NEVER
                or self.view.pool.reservation_status(claim.job).backfill_until < self.until
            ):
                mask |= claim.mask
        return mask

    def placement_on(self, offer: Offer) -> Placement:
        member = grant(self.job.request, offer.slots, offer.mask, offer.devices)
        return Placement((member,), offer.ready, offer.cost, offer.is_free, offer.victims)

    def placement_across(self, offers: Iterable[Offer], ready: Millis, cost: float) -> Placement:
        offers = sorted(offers, key=lambda offer: offer.slots.sort_key)
        return Placement(
            tuple(grant(self.job.request, each.slots, each.mask, each.devices) for each in offers),
            ready,
            cost,
            all(offer.is_free for offer in offers),
            tuple(sorted({id for offer in offers for id in offer.victims})),
        )


# MERGED: What a job is given on a host: what it asked for, or else what comes with its slots.


def gpu_part_on(spec: HostSpec, needs: Needs) -> Parts:
    if needs.gpu_memory_mib:
        return -(-needs.gpu_memory_mib * WHOLE // spec.gpu_memory_mib)
    return needs.gpu_part


def devices_for(spec: HostSpec, need: DeviceNeed) -> list[int]:
    return [
        index
        for index, device in enumerate(spec.devices)
        if device.name == need.name and all(selects(each, device.labels) for each in need.labels)
    ]


def grant(request: JobRequest, slots: Slots, mask: Mask, devices: tuple[int, ...] = ()) -> Member:
    needs, indices = request.needs, tuple(indices_of(mask))
    part, supply = gpu_part_on(slots.spec, needs), slots.supply
    parts, all_parts = len(indices) * part, slots.size * WHOLE
    millicpus = needs.millicpus or supply.cpus * WHOLE * parts // all_parts
    memory = needs.memory_mib or supply.memory_mib * parts // all_parts
    gpus, cpus = (indices, ()) if request.gpus else ((), indices)
    return Member(slots.host, gpus, cpus, part, millicpus, memory, devices)
