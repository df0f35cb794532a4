"""The routes for load balancers, Prometheus and `tenure doctor`."""

from litestar import Response, get
from litestar.params import FromQuery

from tenure.schemas.http.monitoring import Service, ServiceHealth, SetUp, Starved
from tenure.services.api.auth.roles import Action, redacted_command
from tenure.services.api.backend import Backend
from tenure.services.api.monitoring.lag import LagMonitor
from tenure.services.api.monitoring.metrics import CONTENT_TYPE, Metrics
from tenure.services.api.monitoring.starvation import StarvationMonitor
from tenure.services.api.request import ApiRequest, guard


class Monitoring:
    """The monitors of one API process."""

    def __init__(self, backend: Backend) -> None:
        self.lag = LagMonitor(backend.follower, backend.database)
        self.lag.on_host_heard = backend.last_heard.hear
        self.starvation = StarvationMonitor(backend.follower, backend.database)
        self.metrics = Metrics(backend.follower, self.lag, self.starvation)


def _monitoring(request: ApiRequest) -> Monitoring:
    monitoring: Monitoring = request.app.state.monitoring
    return monitoring


@get("/healthz", tags=["monitoring"])
async def health(
    request: ApiRequest, service: FromQuery[Service | None] = None
) -> Response[ServiceHealth]:
    """Get each service's lag. This needs no token.

    The status is 503 if any service, or the one that is named, is behind or down.
    """
    status = _monitoring(request).lag.health()
    is_unhealthy = service in status.faults if service else bool(status.faults)
    return Response(status, status_code=503 if is_unhealthy else 200)


@get("/metrics", action=Action.LOOK, guards=[guard], include_in_schema=False)
async def metrics(request: ApiRequest) -> Response[bytes]:
    return Response(await _monitoring(request).metrics.text(), media_type=CONTENT_TYPE)


@get("/starvation", action=Action.LOOK)
async def list_starved(request: ApiRequest) -> list[Starved]:
    """List the job widths and budgets that are being starved, worst first. Usually none is."""
    return await _monitoring(request).starvation.starved()


@get("/set-up", action=Action.LOOK)
async def set_up(request: ApiRequest) -> SetUp:
    """Get the commands, free disk space and accounts that each host must have."""
    cluster = request.backend.cluster
    health, users = cluster.config.health, {job.request.user for job in cluster.jobs.values()}
    people = tuple(cluster.config_state.people.values())
    checks, repairs, idle, pair = (
        tuple(redacted_command(request.user, each) for each in commands)
        for commands in (health.checks, health.repairs, health.idle_checks, health.pair_checks)
    )
    min_free = health.min_free_disk_mib
    return SetUp(checks, repairs, min_free, people, tuple(sorted(users)), idle, pair)
