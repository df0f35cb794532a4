"""The routes that read decisions, for everyone, and the journal itself, for auditors."""

import re
from contextlib import aclosing
from typing import Any

from litestar import get
from litestar.params import FromQuery

from tenure.schemas.config.health import COMMAND_LISTS
from tenure.schemas.decision_json import decision_types
from tenure.schemas.errors import BadInput
from tenure.schemas.http.people import TokenView
from tenure.schemas.http.protocol import DecisionPage, JournalPage, JournalRecord
from tenure.services.api.auth.roles import Action, is_allowed, redacted_command
from tenure.services.api.checks import Wait, Whole, unix_time
from tenure.services.api.replica.follower import EVERY_STEP, THE_LOG, with_timeout
from tenure.services.api.replica.notifier import deadline_in, notified
from tenure.services.api.request import ApiRequest
from tenure.streams.journal import is_barrier
from tenure.streams.topics import Topic

PAGE_DECISIONS = 1000
PAGE_JOURNAL_BYTES = 2 * 1024 * 1024  # The step that crosses this limit is still included.


@get("/decisions", action=Action.LOOK)
async def list_decisions(
    request: ApiRequest,
    cursor: FromQuery[str] = "",
    job: FromQuery[str | None] = None,
    since: FromQuery[float | None] = None,
    type: FromQuery[list[str] | None] = None,
    wait: Wait = 0,
) -> DecisionPage:
    """List decisions in order, after `cursor`: the `STEP.INDEX` of the last one read.

    `since` is a Unix time. `type` may be repeated, or hold several types with commas between.
    """
    backend, (step, index), deadline = request.backend, _parse_cursor(cursor), deadline_in(wait)
    start = None if since is None else unix_time("since", since)
    types = decision_types(name for text in type or () for name in text.split(","))
    id = None
    if job is not None:
        reference = await backend.names.resolve(job, request.user.user)
        id = (await backend.lookup.job_or_task(reference)).id
    with backend.notifier.subscribe(EVERY_STEP if id is None else id) as changed:
        while True:
            history = await backend.lookup.history()
            found = await history.decisions_after(
                step, index, id, PAGE_DECISIONS, since=start, types=types
            )
            if found:
                for decision in found:
                    _redact_commands(request.user, decision)
                    await _redact_endpoints(request, decision)
                return DecisionPage(tuple(found), "{step}.{index}".format_map(found[-1]))
            if not await notified(changed, deadline):
                return DecisionPage((), f"{step}.{index}")


@get("/journal", action=Action.READ_JOURNAL)
async def read_journal(request: ApiRequest, start: Whole = 0) -> JournalPage:
    """Read steps as they are stored, from the offset `start`. They contain every job's command."""
    page, size = [], 0
    reading = request.backend.follower.log.read(Topic.JOURNAL, start)
    async with with_timeout(THE_LOG), aclosing(reading) as batches:
        async for records in batches:
            for record in records:
                if not is_barrier(record) and size < PAGE_JOURNAL_BYTES:
                    page.append(JournalRecord(record.offset, record.key, record.value))
                    size += len(record.value)
            if size >= PAGE_JOURNAL_BYTES:
                break
    return JournalPage(tuple(page), page[-1].offset + 1 if page else start)


def _parse_cursor(cursor: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,16})\.([0-9]{1,9})", cursor or "0.0")):
        raise BadInput("`cursor` is not valid. Write STEP.INDEX, such as 12.0.")
    return int(match[1]), int(match[2])


async def _redact_endpoints(request: ApiRequest, decision: dict[str, Any]) -> None:
    """Remove a run's endpoints, in place, unless the reader could see them in the job's view."""
    if (rendezvous := decision.get("rendezvous")) and rendezvous.get("endpoints"):
        job = await request.backend.lookup.job(decision["job"])
        if not is_allowed(request.user, Action.READ_PRIVATE, job.request.user):
            rendezvous["endpoints"] = []


def _redact_commands(token: TokenView, decision: dict[str, Any]) -> None:
    """Redact the site's commands in a decision's JSON, in place."""
    if decision["type"] in ("repair", "begin_check"):
        decision["command"] = redacted_command(token, decision["command"])
    elif decision["type"] == "configure":
        for config in filter(None, (decision["config"], decision["file"])):
            health, jobs = config["health"], config["jobs"]
            for key in COMMAND_LISTS:
                health[key] = [redacted_command(token, each) for each in health[key]]
            for key in ("before", "after"):
                jobs[key] = redacted_command(token, jobs[key])
