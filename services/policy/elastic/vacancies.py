"""Hosts that are empty or on their way, as waiting jobs would fill them. It is only an estimate."""

from dataclasses import dataclass
from itertools import groupby

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.jobs import Job
from tenure.projections.folds.pool import Pool
from tenure.schemas.hosts import HostSpec
from tenure.schemas.needs import label_value
from tenure.schemas.units import WHOLE
from tenure.services.policy.elastic.tiers import machines_of
from tenure.services.policy.placement.grants import devices_for, gpu_part_on
from tenure.services.policy.placement.layouts import Layout


@dataclass
class Vacancy:
    name: str
    spec: HostSpec
    tier: str  # if it is yet to join
    bit: int = 0  # if it has joined
    filled: float = 0.0  # from 0 to 1


class Vacancies:
    def __init__(self, cluster: Cluster, pool: Pool) -> None:
        self._pool = pool
        self.hosts = [
            Vacancy(slots.host, slots.spec, "", 1 << number)
            for number, slots in sorted(pool.numbered.items())
            if slots.ready and slots.size and slots.spare.bit_count() == slots.size
            if not slots.claimed
        ]
        self.hosts.sort(key=lambda vacancy: pool.hosts[vacancy.name].tier)
        for machine in machines_of(cluster, pool.name):
            if machine.name not in cluster.hosts:
                self.expect(machine.name, machine.tier)

    def expect(self, name: str, tier_name: str) -> None:
        tier = self._pool.config.tier(tier_name)
        assert tier is not None
        self.hosts.append(Vacancy(name, tier.host, tier_name))

    def usable(self, job: Job, layout: Layout, beside: HostSpec | None = None) -> list[Vacancy]:
        """The most that would serve one run of the job, together or beside such a host."""
        suited = [
            each
            for each in self.hosts
            if each.bit & layout.hosts or each.tier in layout.tiers
            if each.filled + self._part_of(each.spec, job, layout) <= 1 + 1e-9
        ]

        def group(spec: HostSpec) -> str:
            return label_value(spec.labels, job.request.needs.within) or ""

        if beside:
            return [each for each in suited if group(each.spec) == group(beside)]
        suited.sort(key=lambda each: group(each.spec))
        groups = (list(hosts) for _, hosts in groupby(suited, lambda each: group(each.spec)))
        return max(groups, key=len, default=[])

    def fill(self, job: Job, layout: Layout) -> bool:
        hosts = self.usable(job, layout)[: layout.members]
        if len(hosts) < layout.members:
            return False
        for each in hosts:
            each.filled += self._part_of(each.spec, job, layout)
        return True

    def _part_of(self, spec: HostSpec, job: Job, layout: Layout) -> float:
        """The largest part that it takes of anything that the host has."""
        needs, supply = job.request.needs, spec.supply(job.request.gpus > 0)
        return max(
            layout.each * gpu_part_on(spec, needs) / WHOLE / self._pool.unit.count_on(spec),
            needs.millicpus / WHOLE / supply.cpus,
            needs.memory_mib / (supply.memory_mib or 1),
            *(need.count / len(devices_for(spec, need)) for need in needs.devices),
        )
