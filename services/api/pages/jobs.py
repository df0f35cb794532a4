"""The queue, and one job."""

from litestar import MediaType, get
from litestar.params import FromQuery

from tenure.projections.sql.usage_history import UsageHistory
from tenure.schemas.usage import DEFAULT_DAYS
from tenure.services.api.call import Call
from tenure.services.api.pages.scene import present, scene_at
from tenure.services.api.views import Views
from tenure.services.web.queue import Filter, Show, page_of

JOB_DECISIONS_SHOWN = 200


@get("/queue", media_type=MediaType.HTML)
async def queue_page(
    request: Call,
    show: FromQuery[Show] = Show.LIVE,
    text: FromQuery[str] = "",
    user: FromQuery[str] = "",
    budget: FromQuery[str] = "",
    pool: FromQuery[str] = "",
    page: FromQuery[int] = 1,
    at: FromQuery[float | None] = None,
) -> str:
    scene, wanted = await scene_at(request, at), Filter(text, user, budget, pool)
    chosen, views = page_of(scene.cluster, wanted, show, page), Views(scene.cluster, scene.now)
    return scene.render(
        "queue",
        show=show,
        wanted=wanted,
        page=chosen,
        jobs=[views.summary(job) for job in chosen.jobs],
        budgets=sorted(budget.name for budget in scene.cluster.config.budgets),
        pools=scene.pools,
    )


@get("/job", media_type=MediaType.HTML)
async def job_page(request: Call, id: FromQuery[str]) -> str:
    backend = request.backend
    named = await backend.lookup.named(id)
    history = await backend.lookup.history()
    decisions = await history.latest_decisions(JOB_DECISIONS_SHOWN, job=named.first.id)
    usages = UsageHistory(backend.database, backend.follower.now(), DEFAULT_DAYS)
    usage, *_ = await usages.of_job(named.first.id, len(named.jobs))
    job = await backend.view(named, request.user)
    return present(request).render(
        "job",
        job=job,
        reference=job.id if named.is_array else job.reference,
        why=backend.views().why(next(iter(named.waiting), named.telling)),
        usage=usage,
        decisions=decisions,
    )
