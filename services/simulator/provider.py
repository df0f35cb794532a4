"""Plays the tiers' providers: boots the hosts that are asked for, and takes some back."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.units import Millis
from tenure.services.simulator.agenda import Agenda, Kind
from tenure.services.simulator.faults import TierFault, full_name
from tenure.services.simulator.schedule import Rental


class Provider:
    def __init__(
        self, cluster: Cluster, agenda: Agenda, faults: Sequence[TierFault], boot_delay: Millis
    ) -> None:
        self._cluster, self._agenda = cluster, agenda
        self._faults, self._boot_delay = faults, boot_delay
        self._rentals: list[Rental] = []
        self._open: dict[str, Rental] = {}

    @property
    def has_surplus(self) -> bool:
        """Such hosts cost money after the last job, until they have been idle for long enough."""
        counts = Counter((each.pool, each.tier) for each in self._open.values())
        return any(count > tier.min_hosts for (_, tier), count in counts.items())

    def obey(self, decision: d.Grow | d.AddHost | d.Shrink, now: Millis) -> None:
        if isinstance(decision, d.Grow):
            self._grow(decision, now)
        elif isinstance(decision, d.Shrink):
            self._open.pop(decision.host).until = now
            self._agenda.add(now, Kind.PROVISION, e.OrderCarriedOut(decision.number))
        elif rental := self._open.get(decision.host.name):
            rental.joined = now

    def reclaim(self, fault: TierFault) -> None:
        """The oldest hosts go first."""
        joined = (each for each in self._open.values() if each.joined is not None)
        rentals = [each for each in joined if each.source == fault.tier and not each.reclaimed]
        for rental in rentals[: fault.count]:
            rental.reclaimed = True
            notice = e.ReclaimNoticed(rental.host, fault.notice)
            self._agenda.add(fault.start, Kind.PROVISION, notice)

    def close(self, now: Millis) -> list[Rental]:
        for rental in self._open.values():
            rental.until = now
        return self._rentals

    def _grow(self, order: d.Grow, now: Millis) -> None:
        pool = self._cluster.config.pool(order.pool)
        tier = pool.tier(order.tier)
        assert tier is not None
        source = full_name(pool, tier)
        has_stock = not any(f.tier == source and f.start <= now < f.until for f in self._faults)
        answer = e.OrderCarriedOut(order.number, "" if has_stock else "out of stock")
        self._agenda.add(now, Kind.PROVISION, answer)
        for name in order.hosts:
            self._open[name] = Rental(name, pool.name, tier, source, asked=now, until=now)
            self._rentals.append(self._open[name])
            if has_stock:
                joins = e.HostJoined(replace(tier.host, name=name, pool=pool.name))
                self._agenda.add(now + self._boot_delay, Kind.PROVISION, joins)
