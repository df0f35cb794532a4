"""The calls that read and delete jobs' output."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from tenure.schemas.errors import BadInput
from tenure.schemas.http.output import (
    OutputChunk,
    OutputGap,
    OutputPage,
    OutputSize,
    Stream,
    describe_gap,
)
from tenure.schemas.notation import JobId
from tenure.services.client import blocking
from tenure.services.client.base import FOR_EVER, BaseClient, log_warning, request
from tenure.services.client.blocking import call
from tenure.services.client.names import id_of

OnGap = Callable[[OutputGap], object]


class OutputCalls(BaseClient):
    @blocking.stream
    async def logs(
        self,
        job: JobId,
        *,
        follow: bool = False,
        tail: int | None = None,
        times: bool = False,
        run: int | None = None,
        host: str | None = None,
        on_gap: OnGap | None = None,
    ) -> AsyncIterator[OutputChunk]:
        """A job's output, marked by run, host and stream. With `follow`, until the job ends.

        `tail` starts at the last so many lines of each host. With `times`, each chunk has the time
        at which it was written. `run` and `host` leave out all others, and `host` may be a list or
        a selector.

        Where some is missing, `on_gap` is called. By default a warning is logged.
        """
        from tenure.services.client.calls.hosts import host_names  # `tenure submit` does without.

        on_gap = on_gap or (lambda gap: log_warning(describe_gap(job, gap)))
        id, cursor = await id_of(self, job, retry_for=FOR_EVER if follow else None), None
        query: dict[str, Any] = {"times": "true" if times else None}
        query |= {} if tail is None else {"tail": tail, "tail_run": run, "tail_host": host}
        hosts = None if host is None else set(await host_names(self, host))

        def is_wanted(part: OutputChunk | OutputGap) -> bool:
            is_of_host = hosts is None or part.host in hosts
            return part.run is None or (run in (None, part.run) and is_of_host)

        while True:
            page = await self._page(f"jobs/{id}/output", OutputPage, follow, cursor=cursor, **query)
            for gap in filter(is_wanted, page.gaps):
                on_gap(gap)
            for chunk in filter(is_wanted, page.chunks):
                yield chunk
            if page.complete or not (follow or page.chunks or page.gaps):
                return
            cursor = page.cursor

    @call
    async def output(
        self,
        job: JobId,
        *,
        stream: str | None = None,
        tail: int | None = None,
        on_gap: OnGap | None = None,
    ) -> str:
        """What a job has written so far, as text: task by task, run by run, then host by host.

        `stream` is "stdout" or "stderr", or both by default. `tail` and `on_gap` are as in `logs`.
        """
        if stream not in (None, *Stream):
            raise BadInput(f'there is no stream {stream!r}. Use "stdout" or "stderr".')
        parts: dict[tuple[int, int, str], bytearray] = {}
        async for chunk in OutputCalls.logs(self, job, tail=tail, on_gap=on_gap):
            if stream in (None, chunk.stream):
                source = chunk.task or 0, chunk.run, chunk.host
                parts.setdefault(source, bytearray()).extend(chunk.data)
        return "".join(parts[source].decode(errors="replace") for source in sorted(parts))

    @call
    async def delete_output(self, job: JobId) -> OutputSize:
        """Delete a job's or an array's output, and return its size. A live job stores no more."""
        path = f"jobs/{await id_of(self, job, unique=True)}/output"
        return await self._ask(request("DELETE", path, slow=True), OutputSize)

    @call
    async def output_sizes(self) -> list[OutputSize]:
        """The 100 jobs with the most stored output, of those whose output the caller may read."""
        return await self._ask(request("GET", "output"), list[OutputSize])
