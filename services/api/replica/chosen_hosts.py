"""Finds the hosts that a request names by a list or a selector."""

from tenure.projections.state.cluster import Cluster
from tenure.schemas.host_choice import parse_host_choice


def chosen_hosts(cluster: Cluster, text: str) -> set[str]:
    return set(parse_host_choice(text).among(host.spec for host in cluster.hosts.values()))
