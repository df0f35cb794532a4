"""What runs and reservations have on one host, and how much of it they could ever use at once."""

from collections.abc import Container, Iterable

from tenure.projections.state.jobs import Job
from tenure.schemas.frozen import Frozen
from tenure.schemas.jobs import Member
from tenure.schemas.units import WHOLE

Mask = int  # bit i stands for slot i

Resource = tuple[str, int]  # a kind, and which one of that kind
CPUS: Resource = ("CPU", 0)
MEMORY: Resource = ("memory", 0)
GPU, DEVICE = "GPU", "device"
Load = dict[Resource, int]


class Allocation(Frozen, frozen=True):
    job: Job
    mask: Mask
    member: Member

    @property
    def is_shared(self) -> bool:
        return self.member.gpu_part < WHOLE

    def clashes_with(self, other: "Allocation") -> bool:
        """Whether they want the same slot, and one of them wants it whole."""
        whole = self.member.gpu_part == WHOLE or other.member.gpu_part == WHOLE
        return whole and self.mask & other.mask != 0

    def is_in_way_of(self, claim: "Allocation") -> bool:
        return self.clashes_with(claim) or self.job.id in claim.job.reserved.victims

    def load(self) -> Load:
        member = self.member
        load = {(GPU, index): member.gpu_part for index in member.gpus}
        load[CPUS], load[MEMORY] = member.millicpus, member.memory_mib
        for index in member.devices:
            load[DEVICE, index] = 1
        return load


def peak_load(
    holders: Iterable[Allocation],
    claims: Iterable[Allocation],
    new: Allocation,
    going: Container[int],
) -> Load:
    """A bound on the load from now on, if `new` starts once the runs in `going` have left.

    A claim starts only when those in its way are gone, so of the two only the larger counts.
    """
    claims = [claim for claim in claims if claim.job is not new.job]
    peak: Load = {}
    yielding: Load = {}
    in_way_of: list[Load] = [{} for _ in claims]
    for holder in holders if going else (*holders, new):
        total = yielding if holder.job.id in going else peak
        for load, claim in zip(in_way_of, claims, strict=True):
            if holder.is_in_way_of(claim):
                total = load
                break
        for what, amount in holder.load().items():
            total[what] = total.get(what, 0) + amount
    pairs = [*zip(in_way_of, claims, strict=True), *([(yielding, new)] if going else [])]
    for leaving, claim in pairs:
        coming = claim.load()
        for what in leaving.keys() | coming.keys():
            peak[what] = peak.get(what, 0) + max(leaving.get(what, 0), coming.get(what, 0))
    return peak
