"""Plays the hosts' agents: reports each fault, and ends each repair when its time is up."""

from msgspec.structs import replace

from tenure.projections.folds.cluster import Cluster
from tenure.schemas import decisions as d
from tenure.schemas import events as e
from tenure.schemas.cluster_file import ClusterFile
from tenure.schemas.health import Condition, Health
from tenure.schemas.units import LONGEST_DURATION, Millis
from tenure.services.simulator.agenda import Agenda, Kind
from tenure.services.simulator.faults import Fault
from tenure.services.simulator.schedule import Outage

ANY_NUMBER = 10**9


def simulated_health(cluster_file: ClusterFile) -> Health:
    """faults.csv says what is wrong and for how long, so no host is doubted or given up on."""
    given = cluster_file.config.health
    return replace(
        given,
        repairs=("as long as faults.csv says",),
        repair_timeout=LONGEST_DURATION,
        max_drains=ANY_NUMBER if given.max_drains is None else given.max_drains,
        max_relapses=ANY_NUMBER,
        webhook=None,
    )


class Workshop:
    def __init__(self, cluster: Cluster, agenda: Agenda) -> None:
        self.outages: list[Outage] = []
        self._cluster, self._agenda = cluster, agenda
        self._open: dict[str, Outage] = {}

    @property
    def is_busy(self) -> bool:
        return any(outage.back is not None for outage in self._open.values())

    def strike(self, fault: Fault) -> e.Event:
        """A step may leave an event for the next, so a fault that strikes twice does no more."""
        if (outage := self._open.get(fault.host)) is None:
            outage = self._open[fault.host] = Outage(fault.host, fault.start, fault.kind, 0)
            self.outages.append(outage)
        outage.repair = max(outage.repair, fault.repair)
        if fault.kind is Condition.DEAD and outage.empty is None:
            outage.kind = Condition.DEAD
        if outage.back is not None and fault.start + fault.repair > outage.back:
            self._plan_return(outage, fault.start + fault.repair)
        return e.HostChecked(fault.host, outage.kind, self._cluster.hosts[fault.host].repairs)

    def finish(self, outage: Outage) -> e.Event:
        return e.RepairEnded(outage.host, self._cluster.hosts[outage.host].repairs, Condition.WELL)

    def obey(self, decision: d.Repair | d.EndRepair, now: Millis) -> None:
        if isinstance(decision, d.EndRepair):
            del self._open[decision.host]
        else:
            outage = self._open[decision.host]
            outage.empty = now
            self._plan_return(outage, now + outage.repair)

    def _plan_return(self, outage: Outage, time: Millis) -> None:
        outage.back = time
        self._agenda.add(time, Kind.RETURN, outage)
