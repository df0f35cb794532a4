"""The calls about hosts and pools."""

import time
from datetime import datetime, timedelta

from tenure.schemas.errors import BadInput
from tenure.schemas.hosts import find_host_name_fault
from tenure.schemas.http.hosts import HostView, NoticeView, PoolView
from tenure.schemas.http.monitoring import SetUp
from tenure.schemas.options.declarations import Duration
from tenure.schemas.times import FIRST_UNIX_TIME, parse_time_ahead
from tenure.schemas.units import SECOND, seconds
from tenure.services.client.base import BaseClient, request
from tenure.services.client.blocking import call
from tenure.services.client.submission import in_seconds

Moment = datetime | Duration  # A duration counts from now. A number may also be a Unix time.


class HostCalls(BaseClient):
    @call
    async def hosts(self) -> list[HostView]:
        """Every host that has joined."""
        return await self._ask(request("GET", "hosts"), list[HostView])

    @call
    async def pools(self) -> list[PoolView]:
        """Every pool, with its capacity and use, its tiers, and what they have cost."""
        return await self._ask(request("GET", "pools"), list[PoolView])

    @call
    async def drain(self, host: str, reason: str = "") -> HostView:
        """Keep new runs off a host, and preempt each of its runs as its protection ends."""
        asked = request("POST", f"{_path(host)}/drain", reason=reason or None)
        return await self._ask(asked, HostView)

    @call
    async def plan_maintenance(
        self, host: str, empty_by: Moment, until: Moment | None = None, reason: str = ""
    ) -> HostView:
        """Plan for a host to be empty for a time. The result's `empty_by` may be later."""
        start, end = future_time(empty_by), future_time(until)
        path = f"{_path(host)}/maintenance"
        asked = request("POST", path, empty_by=start, until=end, reason=reason or None)
        return await self._ask(asked, HostView)

    @call
    async def undrain(self, host: str) -> HostView:
        """End a drain or maintenance, call off a planned one, or put a broken host back in use."""
        return await self._ask(request("POST", f"{_path(host)}/undrain"), HostView)

    @call
    async def reclaim(self, host: str, notice: Duration) -> NoticeView:
        """Warn that the provider takes a host back after `notice`. Its runs are preempted now."""
        asked = request("POST", f"{_path(host)}/reclaim", notice=in_seconds(notice))
        return await self._ask(asked, NoticeView)

    @call
    async def remove_host(self, host: str, reason: str = "") -> HostView:
        """Take a lost host out of the cluster, and return its last state."""
        asked = request("POST", f"{_path(host)}/remove", reason=reason or None)
        return await self._ask(asked, HostView, once=True)

    @call
    async def set_up(self) -> SetUp:
        """The commands, room and accounts that each host must have."""
        return await self._ask(request("GET", "set-up"), SetUp)


def future_time(moment: Moment | None) -> float | None:
    """As a Unix time."""
    if isinstance(moment, datetime):
        return moment.timestamp()
    if moment is None or (isinstance(moment, int | float) and moment >= FIRST_UNIX_TIME):
        return moment
    text = moment.total_seconds() if isinstance(moment, timedelta) else moment
    return seconds(parse_time_ahead(str(text), round(time.time() * SECOND)))


def _path(host: str) -> str:
    if fault := find_host_name_fault(host):
        raise BadInput(fault)
    return f"hosts/{host}"
