"""What each decision about a host does to it."""

from tenure.projections.folds.cluster import Cluster
from tenure.projections.folds.hosts import Host
from tenure.projections.folds.slots import mask_of
from tenure.schemas import decisions as d
from tenure.schemas.hosts import Cause


def change_host(cluster: Cluster, decision: d.AboutHost) -> None:
    if isinstance(decision, d.AddHost):
        host = cluster.hosts.get(decision.host.name) or Host(decision.host)
    else:
        host = cluster.hosts[decision.host]
    match decision:
        case d.AddHost():
            host.spec, host.lost = decision.host, None
        case d.LoseHost():
            host.lost = decision.reason
        case d.Drain():
            _drain(cluster, host, decision)
        case d.Undrain():
            _undrain(host, decision.cause)
        case d.PlanMaintenance():
            host.maintenance = decision
        case d.NoteHealth():
            host.condition, host.finding = decision.condition, decision.reason
        case d.Repair():
            host.repair, host.repairs = decision, decision.number
            host.repairs_tried += 1
        case d.EndRepair():
            host.repair, host.condition, host.finding = None, decision.condition, decision.reason
        case d.Condemn():
            host.repair, host.broken, host.sickened = None, decision.reason, ()
        case d.AvoidGpus():
            host.avoided, host.avoided_for = decision.gpus, decision.reason
    index_host(cluster, host)


def index_host(cluster: Cluster, host: Host) -> None:
    name = host.spec.name
    cluster.hosts[name] = host
    cluster.gpus.set_host(host, host.spec.gpus, mask_of(host.avoided), cluster.time)
    cluster.cpus.set_host(host, host.spec.cpus, 0, cluster.time)
    if host.needs_care:
        cluster.in_care.add(name)
    else:
        cluster.in_care.discard(name)


def _drain(cluster: Cluster, host: Host, drain: d.Drain) -> None:
    host.drains[drain.cause] = drain.reason
    if drain.cause is Cause.FAULT:
        long_ago = cluster.time - cluster.config.health.relapse_window
        host.sickened = (*(time for time in host.sickened if time > long_ago), cluster.time)


def _undrain(host: Host, cause: Cause) -> None:
    host.drains.pop(cause, None)
    if cause is Cause.MAINTENANCE:
        host.maintenance = None
    elif cause is Cause.FAULT:
        host.broken, host.repairs_tried = None, 0
