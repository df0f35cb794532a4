"""Hosts and budgets."""

from litestar import Router, get, post
from litestar.params import FromPath, FromQuery

from tenure.schemas.api import BudgetView, HostView
from tenure.schemas.events import DrainRequested, MaintenanceRequested, UndrainRequested
from tenure.services.api.call import Call
from tenure.services.api.checks import check_text, unix_time
from tenure.services.api.rights import Action


@get("/hosts", action=Action.LOOK)
async def list_hosts(request: Call) -> list[HostView]:
    """Every host, in the order in which they first joined."""
    return list(map(request.backend.views().host, request.backend.cluster.hosts))


@post("/hosts/{host:str}/drain", action=Action.DRAIN, status_code=200)
async def drain_host(request: Call, host: FromPath[str], reason: FromQuery[str] = "") -> HostView:
    """The host takes no new run, and loses each run as its protection ends."""
    check_text("reason", reason)
    await request.backend.asker.ask(DrainRequested(host, request.user.user, reason))
    return request.backend.views().host(host)


@post("/hosts/{host:str}/maintenance", action=Action.DRAIN, status_code=200)
async def plan_maintenance(
    request: Call,
    host: FromPath[str],
    start: FromQuery[float],
    end: FromQuery[float | None] = None,
    reason: FromQuery[str] = "",
) -> HostView:
    """The host is useful until `start`, empty by then if protections allow, and back at `end`."""
    check_text("reason", reason)
    window = unix_time("start", start), None if end is None else unix_time("end", end)
    await request.backend.asker.ask(MaintenanceRequested(host, request.user.user, *window, reason))
    return request.backend.views().host(host)


@post("/hosts/{host:str}/undrain", action=Action.DRAIN, status_code=200)
async def undrain_host(request: Call, host: FromPath[str]) -> HostView:
    """End a drain or maintenance, call off one that is planned, or give back a broken host."""
    await request.backend.asker.ask(UndrainRequested(host, request.user.user))
    return request.backend.views().host(host)


@get("/budgets", action=Action.LOOK)
async def list_budgets(request: Call) -> list[BudgetView]:
    """Every budget's share, and its use of GPUs over the window. Each counts its subtree."""
    return request.backend.views().budgets()


router = Router(
    "/",
    route_handlers=[list_hosts, drain_host, plan_maintenance, undrain_host, list_budgets],
    tags=["cluster"],
)
