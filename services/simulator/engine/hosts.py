"""Models what happens to hosts: faults and repairs, and the providers of elastic tiers."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from tenure.projections.state.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.config.health import Health
from tenure.schemas.config.reading import ClusterFile
from tenure.schemas.hosts import Condition
from tenure.schemas.units import LONGEST_DURATION, Millis
from tenure.services.simulator.engine.event_queue import EventKind, EventQueue
from tenure.services.simulator.faults import HostFault, TierFault, tier_name
from tenure.services.simulator.schedule import HostOutage, Rental

NO_LIMIT = 10**9


def simulated_health(cluster_file: ClusterFile) -> Health:
    """Health settings under which only faults.csv decides how long a host is out of service."""
    given = cluster_file.config.health
    return replace(
        given,
        repairs=("as long as faults.csv says",),
        repair_timeout=LONGEST_DURATION,
        max_drains=NO_LIMIT if given.max_drains is None else given.max_drains,
        max_relapses=NO_LIMIT,
        webhook=None,
        idle_checks=(),
        pair_checks=(),
    )


class RepairModel:
    """Stands in for the agents: reports each fault, and ends each repair when its time is up."""

    def __init__(self, cluster: Cluster, queue: EventQueue) -> None:
        self.outages: list[HostOutage] = []
        self._cluster, self._queue = cluster, queue
        self._open: dict[str, HostOutage] = {}

    @property
    def is_repairing(self) -> bool:
        return any(outage.back is not None for outage in self._open.values())

    def start_fault(self, fault: HostFault) -> e.Event:
        """Calling it twice for one fault is harmless, as a full step puts some events back."""
        if (outage := self._open.get(fault.host)) is None:
            outage = self._open[fault.host] = HostOutage(fault.host, fault.start, fault.kind, 0)
            self.outages.append(outage)
        outage.repair = max(outage.repair, fault.repair)
        if fault.kind is Condition.DEAD and outage.empty is None:
            outage.kind = Condition.DEAD
        if outage.back is not None and fault.start + fault.repair > outage.back:
            self._plan_return(outage, fault.start + fault.repair)
        return e.HostChecked(fault.host, outage.kind, self._cluster.hosts[fault.host].repairs)

    def end_repair(self, outage: HostOutage) -> e.Event:
        return e.RepairEnded(outage.host, self._cluster.hosts[outage.host].repairs, Condition.WELL)

    def apply(self, decision: d.Repair | d.EndRepair, now: Millis) -> None:
        if isinstance(decision, d.EndRepair):
            del self._open[decision.host]
        else:
            outage = self._open[decision.host]
            outage.empty = now
            self._plan_return(outage, now + outage.repair)

    def _plan_return(self, outage: HostOutage, time: Millis) -> None:
        outage.back = time
        self._queue.add(time, EventKind.RETURN, outage)


class ProviderModel:
    """Stands in for the providers: boots the hosts that are ordered, and reclaims some."""

    def __init__(
        self, cluster: Cluster, queue: EventQueue, faults: Sequence[TierFault], boot_delay: Millis
    ) -> None:
        self._cluster, self._queue = cluster, queue
        self._faults, self._boot_delay = faults, boot_delay
        self._rentals: list[Rental] = []
        self._open: dict[str, Rental] = {}

    @property
    def has_surplus(self) -> bool:
        """Whether a tier has more than its minimum. Those hosts cost money until they go back."""
        counts = Counter((each.pool, each.tier) for each in self._open.values())
        return any(count > tier.min_hosts for (_, tier), count in counts.items())

    def apply(self, decision: d.Grow | d.AddHost | d.Shrink, now: Millis) -> None:
        if isinstance(decision, d.Grow):
            self._grow(decision, now)
        elif isinstance(decision, d.Shrink):
            self._open.pop(decision.host).until = now
            self._queue.add(now, EventKind.PROVISION, e.OrderCarriedOut(decision.number))
        elif rental := self._open.get(decision.host.name):
            rental.joined = now

    def reclaim(self, fault: TierFault) -> None:
        """Give notice for the tier's oldest hosts."""
        joined = (each for each in self._open.values() if each.joined is not None)
        rentals = [each for each in joined if each.source == fault.tier and not each.reclaimed]
        for rental in rentals[: fault.count]:
            rental.reclaimed = True
            notice = e.ReclaimNoticed(rental.host, fault.notice)
            self._queue.add(fault.start, EventKind.PROVISION, notice)

    def close(self, now: Millis) -> list[Rental]:
        for rental in self._open.values():
            rental.until = now
        return self._rentals

    def _grow(self, order: d.Grow, now: Millis) -> None:
        pool = self._cluster.config.pool(order.pool)
        tier = pool.tier(order.tier)
        assert tier is not None
        source = tier_name(pool, tier)
        has_stock = not any(f.tier == source and f.start <= now < f.until for f in self._faults)
        reply = e.OrderCarriedOut(order.number, "" if has_stock else "out of stock")
        self._queue.add(now, EventKind.PROVISION, reply)
        for name in order.hosts:
            self._open[name] = Rental(name, pool.name, tier, source, asked=now, until=now)
            self._rentals.append(self._open[name])
            if has_stock:
                joins = e.HostJoined(replace(tier.host, name=name, pool=pool.name))
                self._queue.add(now + self._boot_delay, EventKind.PROVISION, joins)
