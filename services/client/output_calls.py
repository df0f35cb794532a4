"""The calls that read and delete jobs' output, as dialogues."""

from collections.abc import Callable

from msgspec.structs import replace

from tenure.schemas.errors import BadInput
from tenure.schemas.http.output import (
    OutputChunk,
    OutputGap,
    OutputPage,
    OutputSize,
    Stream,
    describe_gap,
)
from tenure.schemas.notation import JobId, parse_reference
from tenure.services.client.dialogue import Dialogue, Feed, ask, log_notice, read_page, request
from tenure.services.client.job_calls import CONTROL_SECONDS

OnGap = Callable[[OutputGap], object]


def output(job: JobId, *, stream: str | None = None, on_gap: OnGap | None = None) -> Dialogue[str]:
    """What a job has written so far, as text: task by task, run by run, then host by host.

    `stream` is "stdout" or "stderr", or both by default. `on_gap` is as in `logs`.
    """
    if stream not in (None, *Stream):
        raise BadInput(f'there is no stream {stream!r}. Use "stdout" or "stderr".')
    parts: dict[tuple[int, int, str], bytearray] = {}
    page = None
    while page is None or _goes_on(page, follow=False):
        page = yield from _page(job, page, False, on_gap)
        for chunk in page.chunks:
            if stream in (None, chunk.stream):
                source = chunk.task or 0, chunk.run, chunk.host
                parts.setdefault(source, bytearray()).extend(chunk.data)
    return "".join(parts[source].decode(errors="replace") for source in sorted(parts))


def logs(job: JobId, *, follow: bool, on_gap: OnGap | None) -> Feed[OutputChunk]:
    page = None
    while page is None or _goes_on(page, follow):
        page = yield from _page(job, page, follow, on_gap)
        yield from page.chunks


def delete_output(job: JobId) -> Dialogue[OutputSize]:
    """Delete a job's or an array's stored output, and give its size. A live job stores no more."""
    question = request("DELETE", _path(job))
    return ask(replace(question, timeout=CONTROL_SECONDS), OutputSize)


def output_sizes() -> Dialogue[list[OutputSize]]:
    """The 100 jobs with the most stored output, of those whose output the caller may read."""
    return ask(request("GET", "output"), list[OutputSize])


def _page(
    job: JobId, before: OutputPage | None, follow: bool, on_gap: OnGap | None
) -> Dialogue[OutputPage]:
    page = yield from read_page(
        _path(job), OutputPage, follow, cursor=before.cursor if before else None
    )
    for gap in page.gaps:
        if on_gap is None:
            log_notice(describe_gap(job, gap))
        else:
            on_gap(gap)
    return page


def _goes_on(page: OutputPage, follow: bool) -> bool:
    return not page.complete and bool(follow or page.chunks or page.gaps)


def _path(job: JobId) -> str:
    return f"jobs/{parse_reference(job)}/output"
