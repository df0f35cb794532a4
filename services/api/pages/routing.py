"""All the pages behind the one guard, with the small ones that frame the rest."""

from litestar import MediaType, Router, get
from litestar.config.compression import CompressionConfig
from litestar.middleware import DefineMiddleware
from litestar.middleware.compression import CompressionMiddleware

from tenure.services.api.call import Call, guard
from tenure.services.api.checks import Wait, Whole
from tenure.services.api.follower import EVERY_STEP
from tenure.services.api.pages.budgets import (
    budget_history_part,
    budget_page,
    budget_use_part,
    budgets_page,
)
from tenure.services.api.pages.hosts import host_page, hosts_page
from tenure.services.api.pages.jobs import job_page, queue_page
from tenure.services.api.pages.overview import decisions_part, metrics_part, overview_page
from tenure.services.api.pages.scene import present
from tenure.services.api.rights import Action

_GZIP = CompressionConfig("gzip", gzip_compress_level=2)


@get("/viewer", media_type=MediaType.HTML)
async def viewer_part(request: Call) -> str:
    return present(request).render("viewer", token=request.user)


@get("/past", media_type=MediaType.HTML)
async def past_page(request: Call) -> str:
    return present(request).render("past")


@get("/news", status_code=204)
async def await_news(request: Call, after: Whole = 0, wait: Wait = 0) -> None:
    """Answers once there is a step after that one, or the wait is over."""
    follower = request.backend.follower
    await follower.bell.until(EVERY_STEP, lambda: follower.step > after, wait)


router = Router(
    "/pages",
    route_handlers=[
        *(viewer_part, past_page, await_news),
        *(overview_page, metrics_part, decisions_part),
        *(budgets_page, budget_page, budget_use_part, budget_history_part),
        *(hosts_page, host_page, queue_page, job_page),
    ],
    guards=[guard],
    opt={"action": Action.LOOK},
    middleware=[DefineMiddleware(CompressionMiddleware, config=_GZIP)],
    include_in_schema=False,
)
