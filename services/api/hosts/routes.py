"""The routes that list hosts and pools, and take hosts out of service or put them back."""

from litestar import get, post
from litestar.params import FromPath, FromQuery

from tenure.schemas.events import (
    DrainRequested,
    MaintenanceRequested,
    ReclaimNoticed,
    RemovalRequested,
    UndrainRequested,
)
from tenure.schemas.http.hosts import HostView, NoticeView, PoolView
from tenure.schemas.units import seconds_or_none
from tenure.services.api.auth.roles import Action
from tenure.services.api.checks import check_text, duration, unix_time
from tenure.services.api.hosts.joining import joined_token
from tenure.services.api.hosts.views import host_view, pool_views
from tenure.services.api.request import ApiRequest


@get("/hosts", action=Action.LOOK)
async def list_hosts(request: ApiRequest) -> list[HostView]:
    """List every host, in the order in which they first joined."""
    return [_host(request, name) for name in request.backend.cluster.hosts]


@post("/hosts/{host:str}/drain", action=Action.DRAIN, status_code=200)
async def drain_host(
    request: ApiRequest, host: FromPath[str], reason: FromQuery[str] = ""
) -> HostView:
    """Drain a host. It takes no new runs, and each run is preempted when its protection ends."""
    check_text("reason", reason)
    await request.backend.writer.send(DrainRequested(host, request.user.user, reason))
    return _host(request, host)


@post("/hosts/{host:str}/maintenance", action=Action.DRAIN, status_code=200)
async def plan_maintenance(
    request: ApiRequest,
    host: FromPath[str],
    empty_by: FromQuery[float],
    until: FromQuery[float | None] = None,
    reason: FromQuery[str] = "",
) -> HostView:
    """Plan maintenance for a host.

    The host keeps working until `empty_by`, is empty by then if protections allow, and stays out of
    service until `until`.
    """
    check_text("reason", reason)
    window = unix_time("empty_by", empty_by), None if until is None else unix_time("until", until)
    await request.backend.writer.send(
        MaintenanceRequested(host, request.user.user, *window, reason)
    )
    return _host(request, host)


@post("/hosts/{host:str}/undrain", action=Action.DRAIN, status_code=200)
async def undrain_host(request: ApiRequest, host: FromPath[str]) -> HostView:
    """End a drain or maintenance, cancel a planned one, or return a broken host to service."""
    await request.backend.writer.send(UndrainRequested(host, request.user.user))
    return _host(request, host)


@post("/hosts/{host:str}/reclaim", action=Action.RECLAIM, status_code=200)
async def reclaim_host(
    request: ApiRequest, host: FromPath[str], notice: FromQuery[float]
) -> NoticeView:
    """Report that the provider takes the host back in `notice` seconds. Its runs are preempted."""
    cluster = request.backend.cluster
    jobs = tuple(job.id for job in cluster.running_on(host)) if host in cluster.hosts else ()
    await request.backend.writer.send(ReclaimNoticed(host, duration("notice", notice) or 0))
    until = cluster.hosts[host].reclaimed_at if host in cluster.hosts else None
    return NoticeView(host, seconds_or_none(until), jobs)


@post("/hosts/{host:str}/remove", action=Action.REMOVE_HOSTS, status_code=200)
async def remove_host(
    request: ApiRequest, host: FromPath[str], reason: FromQuery[str] = ""
) -> HostView:
    """Remove a lost host from the cluster, and return its last state.

    A token that it got with a join token is revoked, so that a new machine can take its name.
    """
    check_text("reason", reason)
    last = _host(request, host)
    await request.backend.writer.send(RemovalRequested(host, request.user.user, reason))
    if token := await joined_token(request.backend, host):
        await request.backend.revoke([token.id], request.user.user, "its host was removed")
    return last


@get("/pools", action=Action.LOOK)
async def list_pools(request: ApiRequest) -> list[PoolView]:
    """List every pool that has hosts or can grow some, with its tiers and what they have cost."""
    return pool_views(request.backend.cluster, request.backend.follower.now())


def _host(request: ApiRequest, name: str) -> HostView:
    backend = request.backend
    return backend.last_heard.added_to(host_view(backend.cluster, name, backend.follower.now()))
