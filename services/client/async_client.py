"""The client for asyncio: the same dialogues as `Client`, with their I/O on aiohttp."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from tenure.schemas.http.jobs import JobView
from tenure.schemas.http.output import OutputChunk
from tenure.schemas.jobs import Why
from tenure.schemas.notation import JobId
from tenure.services.client import (
    budget_calls,
    cluster_calls,
    job_calls,
    output_calls,
    report_calls,
)
from tenure.services.client.async_transport import AsyncTransport
from tenure.services.client.bookmark import Bookmark
from tenure.services.client.dialogue import Dialogue, Feed, Reply, Request, log_notice
from tenure.services.client.endpoint import EndpointFinder
from tenure.services.client.output_calls import OnGap
from tenure.services.client.signatures import described_as
from tenure.services.client.submission import Duration, prepare

if TYPE_CHECKING:
    from tenure.schemas.decisions import Published

P = ParamSpec("P")
T = TypeVar("T")


def _method(
    call: Callable[P, Dialogue[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @described_as(call)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client._finish(call(*args, **kwargs))

    return method


def _giving_a_job(
    call: Callable[P, Dialogue[JobView]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, "AsyncJob"]]:
    @described_as(call)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> "AsyncJob":
        return AsyncJob(client, await client._finish(call(*args, **kwargs)))

    return method


class AsyncClient:
    """Takes what `Client` takes and has its calls. Use it in `async with`, or `close` it."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        ca_file: str | Path | None = None,
        on_outage: Callable[[str], None] = log_notice,
    ) -> None:
        self._locator = EndpointFinder(url, token, ca_file)
        self._connections = AsyncTransport()
        self._bookmark = Bookmark()
        self._on_outage = on_outage

    prepare = staticmethod(prepare)
    submit = _giving_a_job(job_calls.submit)
    submit_prepared = _giving_a_job(job_calls.submit_prepared)
    submit_batch = _method(job_calls.submit_batch)
    dry_run = _method(job_calls.dry_run)
    dry_run_prepared = _method(job_calls.dry_run_prepared)
    job = _method(job_calls.job)
    jobs = _method(job_calls.jobs)
    why = _method(job_calls.why)
    cancel = _method(job_calls.cancel)
    hold = _method(job_calls.hold)
    release = _method(job_calls.release)
    requeue = _method(job_calls.requeue)
    change = _method(job_calls.change)
    wait = _method(job_calls.wait)
    output = _method(output_calls.output)
    delete_output = _method(output_calls.delete_output)
    output_sizes = _method(output_calls.output_sizes)
    hosts = _method(cluster_calls.hosts)
    drain = _method(cluster_calls.drain)
    plan_maintenance = _method(cluster_calls.plan_maintenance)
    undrain = _method(cluster_calls.undrain)
    reclaim = _method(cluster_calls.reclaim)
    remove_host = _method(cluster_calls.remove_host)
    pools = _method(cluster_calls.pools)
    budgets = _method(cluster_calls.budgets)
    seed = _method(cluster_calls.seed)
    set_up = _method(cluster_calls.set_up)
    report = _method(report_calls.report)
    starvation = _method(cluster_calls.starvation)
    usage = _method(cluster_calls.usage)
    whoami = _method(cluster_calls.whoami)
    create_token = _method(cluster_calls.create_token)
    tokens = _method(cluster_calls.tokens)
    revoke_token = _method(cluster_calls.revoke_token)
    sign_in_link = _method(cluster_calls.sign_in_link)
    journal = _method(cluster_calls.journal)
    me = _method(budget_calls.me)
    change_budget = _method(budget_calls.change_budget)
    planned_changes = _method(budget_calls.planned_changes)
    call_off = _method(budget_calls.call_off)
    past_changes = _method(budget_calls.past_changes)
    configuration = _method(budget_calls.configuration)
    apply = _method(budget_calls.apply)
    people = _method(budget_calls.people)
    import_people = _method(budget_calls.import_people)
    remove_person = _method(budget_calls.remove_person)

    def logs(
        self, job: JobId, *, follow: bool = False, on_gap: OnGap | None = None
    ) -> AsyncIterator[OutputChunk]:
        """A job's output, marked by run, host and stream. With `follow`, until the job ends.

        Where some is missing, `on_gap` is called. With none, a warning is logged.
        """
        return self._stream(output_calls.logs(job, follow=follow, on_gap=on_gap))

    def decisions(
        self, cursor: str = "", *, job: int | None = None, follow: bool = False
    ) -> "AsyncSubscription":
        """Decisions in order. With `follow` it waits for more: for ever, or until `job` ends."""
        from tenure.services.client.subscription import decisions

        return AsyncSubscription(self._stream(decisions(cursor, job, follow)), cursor)

    async def close(self) -> None:
        await self._connections.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _finish(self, dialogue: Dialogue[T]) -> T:
        try:
            request = next(dialogue)
            while True:
                request = dialogue.send(await self._exchange(request))
        except StopIteration as end:
            result: T = end.value
        return result

    async def _stream(self, feed: Feed[T]) -> AsyncIterator[T]:
        reply: Any = None
        while True:
            try:
                step = feed.send(reply)
            except StopIteration:
                return
            if isinstance(step, Request):
                reply = await self._exchange(step)
            else:
                reply = yield step

    async def _exchange(self, request: Request) -> Reply:
        if request.notice:
            self._on_outage(request.notice)
        if request.pause:
            await asyncio.sleep(request.pause)
            self._locator.doubt()
        request = self._bookmark.stamped(request)
        reply = await self._connections.exchange(self._locator.endpoint(), request)
        self._bookmark.note(request, reply)
        return reply


class AsyncJob:
    """A job that was submitted. `accepted` is how it stood at that moment."""

    def __init__(self, client: AsyncClient, accepted: JobView) -> None:
        self._client, self.accepted, self.id = client, accepted, accepted.id

    def __repr__(self) -> str:
        return f"<AsyncJob {self.id}>"

    async def status(self) -> JobView:
        return await self._client.job(self.id)

    async def wait(self, timeout: Duration | None = None) -> JobView:
        return await self._client.wait(self.id, timeout)

    async def cancel(self) -> JobView:
        return await self._client.cancel(self.id)

    async def why(self) -> Why:
        return await self._client.why(self.id)

    async def output(self, *, stream: str | None = None, on_gap: OnGap | None = None) -> str:
        return await self._client.output(self.id, stream=stream, on_gap=on_gap)

    def logs(
        self, *, follow: bool = False, on_gap: OnGap | None = None
    ) -> AsyncIterator[OutputChunk]:
        return self._client.logs(self.id, follow=follow, on_gap=on_gap)


class AsyncSubscription(AsyncIterator["Published"]):
    """Decisions, each once. Keep `cursor` after handling one, and pass it later to resume."""

    def __init__(self, decisions: AsyncIterator["Published"], cursor: str) -> None:
        self._decisions, self.cursor = decisions, cursor

    async def __anext__(self) -> "Published":
        published = await anext(self._decisions)
        self.cursor = f"{published.step}.{published.index}"
        return published
