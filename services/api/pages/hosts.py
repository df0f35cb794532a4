"""The map of hosts and GPUs, and one host."""

from litestar import MediaType, get
from litestar.params import FromQuery

from tenure.services.api.call import Call
from tenure.services.api.errors import NotFound
from tenure.services.api.host_views import host_view, pool_views
from tenure.services.api.pages.scene import scene_at
from tenure.services.web.host_map import by_pool_and_tier, needs_attention, tile_of


@get("/hosts", media_type=MediaType.HTML)
async def hosts_page(request: Call, at: FromQuery[float | None] = None) -> str:
    scene = await scene_at(request, at)
    cluster, now = scene.cluster, scene.now
    hosts = [host_view(cluster, name, now) for name in cluster.hosts]
    return scene.render(
        "hosts",
        pools=pool_views(cluster, now),
        tiles=by_pool_and_tier(tile_of(cluster, host, now) for host in hosts),
        troubled=list(filter(needs_attention, hosts)),
    )


@get("/host", media_type=MediaType.HTML)
async def host_page(request: Call, name: FromQuery[str], at: FromQuery[float | None] = None) -> str:
    scene = await scene_at(request, at)
    cluster, now = scene.cluster, scene.now
    if name not in cluster.hosts:
        raise NotFound(f"there is no host {name[:130]!r}. The map shows them all.")
    return scene.render(
        "host",
        tile=tile_of(cluster, host_view(cluster, name, now), now),
        without_gpus=[job for job in cluster.running_on(name) if not job.request.gpus],
    )
