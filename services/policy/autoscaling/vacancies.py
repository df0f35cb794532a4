"""Hosts that are empty or on their way, as waiting jobs would fill them. It is only an estimate."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tenure.projections.state.jobs import Job, Shape
from tenure.projections.state.slots import Slots
from tenure.schemas.hosts import Cause, HostSpec
from tenure.schemas.needs import label_value
from tenure.schemas.units import WHOLE, Millis
from tenure.services.policy.placement.layouts import Layout, layouts_of
from tenure.services.policy.placement.offers import devices_for, gpu_part_on
from tenure.services.policy.placement.search import find_room
from tenure.services.policy.pool_snapshot import PoolSnapshot


@dataclass
class Vacancy:
    name: str
    spec: HostSpec
    tier: str = ""  # if it is yet to join, or to pass its idle checks
    slots: Slots | None = None  # if it has joined
    filled: float = 0.0  # from 0 to 1

    def suits(self, layout: Layout) -> bool:
        if self.slots is None:
            return self.tier in layout.tiers
        return layout.hosts >> self.slots.number & 1 == 1


def group_of(spec: HostSpec, job: Job) -> str | None:
    """The value of the label that all of a gang's hosts must share."""
    return label_value(spec.labels, job.request.needs.within)


class Vacancies:
    def __init__(self, snapshot: PoolSnapshot) -> None:
        self.snapshot = snapshot
        self.wanted: set[str] = set()  # the hosts that jobs count on
        self._has_room: dict[tuple[Shape, Millis], bool] = {}
        empty = [
            slots
            for slots in snapshot.pool.numbered.values()
            if slots.ready and slots.size and slots.spare.bit_count() == slots.size
            if not slots.reserved_mask
        ]
        empty.sort(key=lambda slots: (slots.tier, slots.number))
        self.hosts = [Vacancy(slots.host, slots.spec, slots=slots) for slots in empty]
        for grown in snapshot.cluster.fleet.grown_hosts_of(snapshot.pool.name):
            host = snapshot.cluster.hosts.get(grown.name)
            is_only_checked = host and not host.lost and host.drains.keys() == {Cause.CHECK}
            if host is None or (is_only_checked and not snapshot.cluster.running_on(grown.name)):
                self.expect(grown.name, grown.tier)

    def expect(self, name: str, tier_name: str) -> None:
        tier = self.snapshot.pool.config.tier(tier_name)
        assert tier is not None
        self.hosts.append(Vacancy(name, tier.host, tier_name))

    @contextmanager
    def counting(self, busy: Iterable[Slots]) -> Iterator[None]:
        """Inside this block, these hosts count as empty too."""
        names = {slots.host: slots for slots in busy}
        self.hosts += [Vacancy(name, slots.spec, slots=slots) for name, slots in names.items()]
        yield
        self.hosts = [each for each in self.hosts if each.name not in names]

    def expected(self, layout: Layout) -> int:
        return sum(each.tier in layout.tiers for each in self.hosts)

    def missing(self, job: Job, layout: Layout, spec: HostSpec) -> int:
        """How many more such hosts one run of the job needs."""
        return max(0, layout.members - len(self._usable(job, layout)[group_of(spec, job)]))

    def fill(self, job: Job) -> bool:
        for layout in layouts_of(self.snapshot.pool, job.shape):
            hosts = max(self._usable(job, layout).values(), key=len, default=[])[: layout.members]
            if len(hosts) == layout.members:
                self._take(hosts, job, layout)
                return True
        return False

    def _take(self, hosts: list[Vacancy], job: Job, layout: Layout) -> None:
        for each in hosts:
            each.filled += self._part_of(each.spec, job, layout)
            self.wanted.add(each.name)
        if self.snapshot.headroom and layout.members == 1 and hosts[0].slots is None:
            # The empty hosts that it could not use hold the debug lane's headroom, so they stay.
            self.wanted.update(each.name for each in self.hosts if each.suits(layout))

    def _usable(self, job: Job, layout: Layout) -> dict[str | None, list[Vacancy]]:
        groups: dict[str | None, list[Vacancy]] = defaultdict(list)
        for each in self.hosts:
            usable = each.suits(layout) and self._is_usable(each.slots, job, layout)
            if usable and each.filled + self._part_of(each.spec, job, layout) <= 1 + 1e-9:
                groups[group_of(each.spec, job)].append(each)
        return groups

    def _is_usable(self, slots: Slots | None, job: Job, layout: Layout) -> bool:
        """Maintenance, the debug lane or a device in use may keep a job from an empty host."""
        if slots is None:
            return True
        snapshot, kind = self.snapshot, (job.shape, self.snapshot.shortest_stay_of(job))
        if not snapshot.has_time_for(slots, job, snapshot.now):
            return False
        if layout.members == 1 and not job.reservation and kind not in self._has_room:
            self._has_room[kind] = find_room(snapshot, job) is not None
        return job.reservation is not None or self._has_room.get(kind, True)

    def _part_of(self, spec: HostSpec, job: Job, layout: Layout) -> float:
        """The largest part that it takes of anything that the host has."""
        needs, supply = job.request.needs, spec.supply(job.request.gpus > 0)
        if supply.is_less_than(needs.millicpus, needs.memory_mib):
            return 1.0  # It takes the host.
        return max(
            layout.each * gpu_part_on(spec, needs) / WHOLE / self.snapshot.pool.unit.count_on(spec),
            needs.millicpus / WHOLE / supply.cpus,
            needs.memory_mib / (supply.memory_mib or 1),
            *(need.count / len(devices_for(spec, need)) for need in needs.devices),
        )
