"""What runs and reservations have on one host, and how much of it they could ever use at once."""

from collections.abc import Container, Iterable

from msgspec.structs import replace

from tenure.projections.state.jobs import Job
from tenure.schemas.frozen import Frozen
from tenure.schemas.hosts import CpusAndMemory
from tenure.schemas.jobs import Member
from tenure.schemas.needs import Needs
from tenure.schemas.units import WHOLE

Mask = int  # bit i stands for slot i
ALL: Mask = -1

Resource = tuple[str, int]  # a kind, and which one of that kind
CPUS: Resource = ("CPU", 0)
MEMORY: Resource = ("memory", 0)
GPU, DEVICE = "GPU", "device"
Load = dict[Resource, int]


class Allocation(Frozen, frozen=True):
    """What one run or one reservation has on one host."""

    job: Job
    mask: Mask
    member: Member

    @property
    def is_shared(self) -> bool:
        return self.member.gpu_part < WHOLE

    @property
    def needs(self) -> Needs:
        """What its job asked of this host. Several roles count as one, with their sum."""
        request, member = self.job.request, self.member
        if not member.roles:
            return request.needs
        names = [each.role for each in member.roles]
        here = [role.needs_in(request.needs) for role in request.roles if role.name in names]
        strictest = max(here, key=lambda needs: needs.is_unpackable)
        return replace(strictest, millicpus=member.millicpus, memory_mib=member.memory_mib)

    def clashes_with(self, other: "Allocation") -> bool:
        """Whether they want the same slot, and one of them wants it whole."""
        whole = self.member.gpu_part == WHOLE or other.member.gpu_part == WHOLE
        return whole and self.mask & other.mask != 0

    def is_in_way_of(self, reservation: "Allocation") -> bool:
        return self.clashes_with(reservation) or self.job.id in reservation.job.reserved.victims

    def load(self, supply: CpusAndMemory) -> Load:
        """A member that takes its host has the rest from the supply for jobs with no GPU."""
        member = self.member
        load = {(GPU, index): member.gpu_part for index in member.gpus}
        load[CPUS] = min(member.millicpus, supply.cpus * WHOLE)
        load[MEMORY] = min(member.memory_mib, supply.memory_mib)
        for index in member.devices:
            load[DEVICE, index] = 1
        return load


def peak_load(
    running: Iterable[Allocation],
    reserved: Iterable[Allocation],
    new: Allocation,
    victims: Container[int],
    supply: CpusAndMemory,
) -> Load:
    """A bound on the load from now on, if `new` starts once the runs in `victims` have left.

    A reserved job starts only once its own victims are gone, so of the two the larger counts.
    """
    reserved = [reservation for reservation in reserved if reservation.job is not new.job]
    peak: Load = {}
    of_victims: Load = {}
    in_way_of: list[Load] = [{} for _ in reserved]
    for run in running if victims else (*running, new):
        total = of_victims if run.job.id in victims else peak
        for load, reservation in zip(in_way_of, reserved, strict=True):
            if run.is_in_way_of(reservation):
                total = load
                break
        for what, amount in run.load(supply).items():
            total[what] = total.get(what, 0) + amount
    pairs = [*zip(in_way_of, reserved, strict=True), *([(of_victims, new)] if victims else [])]
    for leaving, reservation in pairs:
        coming = reservation.load(supply)
        for what in leaving.keys() | coming.keys():
            peak[what] = peak.get(what, 0) + max(leaving.get(what, 0), coming.get(what, 0))
    return peak
