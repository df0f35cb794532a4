"""Hosts that seem sick, and how to tell them from hosts on which a site's check is simply wrong.

A *suspect* host takes no new run, but keeps those that it has until more is known.
"""

from collections import Counter
from collections.abc import Iterator

from tenure.projections.state.cluster import Cluster
from tenure.projections.state.hosts import Host
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.hosts import Cause
from tenure.schemas.units import SECOND, Millis
from tenure.services.policy.preemption.reservations import drain_host

HOSTS_PER_DRAIN = 5  # By default, faults may keep one host in this many out of service,
LEAST_MAX_DRAINS = 2  # or this many hosts, whichever is more.
NEARLY_ALL = 3 / 4
LEAST_HOSTS_TO_COMPARE = 2
REPORT_ALLOWANCE = 2 * SECOND


def suspect(cluster: Cluster, host: Host, until: Millis) -> Iterator[d.Decision]:
    """Closes a sick host to new runs. It is not drained before `until`."""
    if not host.drains.keys() & {Cause.SUSPECT, Cause.FAULT}:
        why = c.FoundSick(host.fault)
        yield from drain_host(cluster, host.spec.name, Cause.SUSPECT, why, until)


def require_idle_checks(cluster: Cluster, host: str, why: c.HostCause) -> Iterator[d.Decision]:
    """Closes a host until it has run all the site's idle checks afresh, if there are any."""
    if cluster.config.health.all_idle_checks:
        yield from drain_host(cluster, host, Cause.CHECK, why)


def max_drains(cluster: Cluster) -> int:
    most = cluster.config.health.max_drains
    return max(LEAST_MAX_DRAINS, len(cluster.hosts) // HOSTS_PER_DRAIN) if most is None else most


def hosts_drained_for(cluster: Cluster, *causes: Cause) -> int:
    hosts = map(cluster.hosts.__getitem__, cluster.unhealthy_or_draining)
    return sum(not host.drains.keys().isdisjoint(causes) for host in hosts)


def wrong_checks(cluster: Cluster) -> set[int]:
    """The site's checks that fail on nearly all hosts. Lost and broken hosts do not count."""
    unwell = (cluster.hosts[name] for name in cluster.unhealthy_or_draining)
    failing = Counter(check for host in unwell if _is_compared(host) for check in host.site_checks)
    if max(failing.values(), default=0) < LEAST_HOSTS_TO_COMPARE:
        return set()
    nearly_all = NEARLY_ALL * sum(map(_is_compared, cluster.hosts.values()))
    least = max(LEAST_HOSTS_TO_COMPARE, nearly_all)
    return {check for check, count in failing.items() if count >= least}


def time_to_compare(cluster: Cluster, host: Host) -> Millis:
    """How long until every other host would have failed this host's check too, were it wrong."""
    if not host.site_checks or len(cluster.hosts) < LEAST_HOSTS_TO_COMPARE:
        return 0
    return 2 * cluster.config.health.interval + REPORT_ALLOWANCE


def _is_compared(host: Host) -> bool:
    return host.lost is None and host.broken is None
