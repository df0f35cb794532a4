"""What a search is given and what it finds: offers from hosts, and a placement for the job."""

from collections.abc import Iterable, Mapping

from tenure.projections.state.allocations import ALL, Mask
from tenure.projections.state.jobs import Job
from tenure.projections.state.slots import Slots, indices_of, mask_of
from tenure.schemas.causes import PreemptionGround
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import JobRequest, Member
from tenure.schemas.needs import DeviceNeed, Needs, Packing, selects
from tenure.schemas.units import NEVER, WHOLE, Millis, Parts
from tenure.services.policy.placement.victims import cost_of
from tenure.services.policy.pool_snapshot import PoolSnapshot

_SPREAD = Packing.SPREAD


class Offer(Frozen, frozen=True):
    """Slots that one host could give to a job."""

    slots: Slots
    mask: Mask
    ready: Millis  # when they can be free
    cost: int = 0
    is_free: bool = True
    victims: tuple[int, ...] = ()  # runs that must go besides those that hold the slots whole
    devices: tuple[int, ...] = ()


class Placement(Frozen, frozen=True):
    """Where a whole job could run. Unless it `is_free`, runs must be preempted first."""

    members: tuple[Member, ...]
    ready: Millis
    cost: int
    is_free: bool = False
    victims: tuple[int, ...] = ()
    cap_victims: tuple[int, ...] = ()  # that must go for their room under a cap
    grounds: Mapping[int, PreemptionGround] = {}  # for each budgeted victim


class SearchScope(Frozen, frozen=True):
    """The job that a search is for, and what it may take."""

    snapshot: PoolSnapshot
    job: Job
    needs: Needs
    in_debug_lane: bool
    until: Millis  # when the job could be gone again, which decides where it may be backfilled
    # The budgeted runs that it may preempt, besides all that yield. With None it preempts nothing.
    candidates: Mapping[int, Job] | None
    avoided: Mapping[Slots, Mask] | None = None  # slots that are meant for other jobs
    hosts: Mask = ALL  # the numbers of those that it may have
    # If `job` is one role: the job that it is of, and what that job's earlier roles are to have.
    role_of: Job | None = None
    earlier: Mapping[Slots, Member] = {}

    @property
    def whole_job(self) -> Job:
        return self.role_of or self.job

    @property
    def spreads_hosts(self) -> bool:
        return (self.needs.host_packing or self.snapshot.pool.config.host_packing) is _SPREAD

    @property
    def spreads_gpus(self) -> bool:
        return (self.needs.gpu_packing or self.snapshot.pool.config.gpu_packing) is _SPREAD

    def cost_of(self, job: Job) -> int | None:
        """What it costs to preempt this job's run, or None if it may not be preempted."""
        run = job.running
        if self.candidates is None:
            return None
        if run.notice is not None:
            may_take = not self.snapshot.is_overdue(job)
        elif job.min_runtime and not run.demoted:
            may_take = job.id in self.candidates
        else:
            may_take = not (self.in_debug_lane and len(run.members) > 1)
        return cost_of(self.snapshot, job) if may_take else None

    def eviction(self, runs: Iterable[Job]) -> tuple[Millis, int] | None:
        """When all these runs could be gone, and at what cost."""
        now = ready = self.snapshot.now
        total = 0
        for run in runs:
            if (cost := self.cost_of(run)) is None:
                return None
            ready, total = max(ready, run.gone_by(now)), total + cost
        return ready, total

    def unavailable(self, slots: Slots, shares: bool = False) -> Mask:
        """The slots that are avoided, or that other jobs are to have before the job is gone."""
        if slots.taken_by:
            return (1 << slots.size) - 1
        mask, status_of = slots.avoided, self.snapshot.pool.reservation_status
        if self.avoided:
            mask |= self.avoided.get(slots, 0)
        if self.role_of and (earlier := self.earlier.get(slots)):
            mask |= mask_of(earlier.gpus or earlier.cpus)
        for reservation in slots.reserved.values():
            if reservation.job is self.whole_job or (shares and reservation.is_shared):
                continue
            if self.until == NEVER or status_of(reservation.job).backfill_until < self.until:
                mask |= reservation.mask
        return mask

    def placement_on(self, offer: Offer) -> Placement:
        member = grant(self.job.request, offer.slots, offer.mask, offer.devices)
        return Placement((member,), offer.ready, offer.cost, offer.is_free, offer.victims)

    def placement_across(self, offers: Iterable[Offer], ready: Millis, cost: int) -> Placement:
        offers = sorted(offers, key=lambda offer: offer.slots.sort_key)
        return Placement(
            tuple(grant(self.job.request, each.slots, each.mask, each.devices) for each in offers),
            ready,
            cost,
            all(offer.is_free for offer in offers),
            tuple(sorted({id for offer in offers for id in offer.victims})),
        )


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
    """What a job is given on a host: what it asked for, or else what comes with its slots."""
    needs, indices = request.needs, tuple(indices_of(mask))
    part, supply = gpu_part_on(slots.spec, needs), slots.supply
    parts, all_parts = len(indices) * part, slots.size * WHOLE
    millicpus = needs.millicpus or supply.cpus * WHOLE * parts // all_parts
    memory = needs.memory_mib or supply.memory_mib * parts // all_parts
    if needs.exclusive:
        millicpus, memory = slots.spec.cpus * WHOLE, slots.spec.memory_mib
    gpus, cpus = (indices, ()) if request.gpus else ((), indices)
    return Member(slots.host, gpus, cpus, part, millicpus, memory, devices)
