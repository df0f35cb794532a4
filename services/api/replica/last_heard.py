"""When each host was last heard. Heartbeats are not in the journal, so an API keeps this itself."""

import time

from msgspec.structs import replace

from tenure.projections.state.assignment import heartbeat_gap
from tenure.projections.state.cluster import Cluster
from tenure.schemas.http.hosts import HostView
from tenure.schemas.limits import CONTACT_HEARTBEATS
from tenure.schemas.units import seconds

MAX_STRANGERS = 1000  # hosts that are about to join, or were removed


class LastHeard:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._started = time.time()
        self._heard: dict[str, float] = {}

    def hear(self, host: str) -> None:
        hosts = self._cluster.hosts
        if len(self._heard) > len(hosts) + MAX_STRANGERS:
            self._heard = {name: at for name, at in self._heard.items() if name in hosts}
        self._heard[host] = time.time()

    def added_to(self, host: HostView) -> HostView:
        heard = self._heard.get(host.name)
        limit = CONTACT_HEARTBEATS * seconds(heartbeat_gap(self._cluster.config.policy))
        is_silent = time.time() - (heard or self._started) > limit
        return replace(host, last_heard=heard, is_silent=is_silent)
