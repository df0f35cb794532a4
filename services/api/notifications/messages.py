"""Words one message for any number of notifications, with the last lines of the first failures."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tenure.projections.sql.store.notifications import Notification
from tenure.projections.sql.store.output import Stored
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas.http.credentials import redacted
from tenure.schemas.jobs import JobState
from tenure.schemas.notation import format_indices
from tenure.schemas.notifications import NotifyOn
from tenure.schemas.roles import failed_role
from tenure.schemas.units import Millis
from tenure.schemas.wording import plural, printable
from tenure.services.api.backend import Backend
from tenure.services.api.notifications.collector import is_failure
from tenure.services.api.replica.lookup import JobSelection
from tenure.services.api.secrets.for_jobs import find_secrets

MAX_LISTED = 50
MAX_WITH_OUTPUT = 3
LAST_LINES = 20
LINE_LENGTH = 300
SHORTEST_BODY = 100
LATE_SECONDS, POLL_SECONDS = 20.0, 0.5

_CUT = "\n[...]\n"
_VERBS = {
    NotifyOn.STARTED: "started",
    NotifyOn.PREEMPTED: "was preempted",
    NotifyOn.TIME_LIMIT: "reached its time limit",
    NotifyOn.HELD: "is held",
    NotifyOn.QUIET: "may hang",
}


class Message(NamedTuple):
    subject: str
    body: str

    def within(self, length: int) -> "Message":
        """Cut out the middle of the body if need be, since a failure's cause is at its end."""
        room = max(length - len(self.subject), SHORTEST_BODY)
        if len(self.body) <= room:
            return self
        start, end = self.body[: room // 3], self.body[-(room - room // 3 - len(_CUT)) :]
        return Message(self.subject, start + _CUT + end)


TEST = Message("[tenure] a test", "Notifications about your jobs will arrive here.")


async def compose(backend: Backend, notifications: Sequence[Notification]) -> Message:
    headlines, paragraphs, with_output = {}, [], 0
    # A job's end comes last among what was decided at one time.
    in_order = sorted(notifications, key=lambda n: (n.added, n.job, n.event == NotifyOn.ENDED))
    for each in in_order[:MAX_LISTED]:
        selection = await backend.lookup.with_tasks(await backend.lookup.job(each.job))
        headlines[each.job] = headline = _headline(selection, NotifyOn(each.event))
        has_ended = each.event == NotifyOn.ENDED
        failed = [job for job in selection.jobs if is_failure(job)] if has_ended else []
        detail = _outcomes(selection, failed) if has_ended and selection.is_array else each.reason
        paragraphs.append(printable(f"{headline}: {detail}"))
        if failed and (with_output := with_output + 1) <= MAX_WITH_OUTPUT:
            paragraphs += await _last_lines(backend, _first(failed))
    if (more := len(notifications) - MAX_LISTED) > 0:
        paragraphs.append(f"There are {more:,} more. `tenure jobs --all` lists your jobs.")
    others = len({each.job for each in notifications}) - 1
    rest = f", and news of {plural(others, 'other job')}" if others else ""
    subject = f"[tenure] {next(iter(headlines.values()))}{rest}"
    return Message(printable(subject), "\n\n".join(paragraphs))


def _headline(selection: JobSelection, event: NotifyOn) -> str:
    first = selection.first
    name = f" ({first.request.name})" if first.request.name else ""
    subject = f"{'array' if selection.is_array else 'job'} {first.id}{name}"
    if event is not NotifyOn.ENDED:
        return f"{'a task of ' if selection.is_array else ''}{subject} {_VERBS[event]}"
    state = selection.representative.state
    return f"{subject} {'was cancelled' if state is JobState.CANCELLED else state}"


def _first(failed: list[Job]) -> Job:
    return min(failed, key=lambda job: (job.state is not JobState.FAILED, job.ended))


def _outcomes(array: JobSelection, failed: list[Job]) -> str:
    counts = Counter(job.state for job in array.jobs)
    states = ", ".join(f"{count:,} {state}" for state, count in sorted(counts.items()))
    text = f"of {plural(len(array.jobs), 'task')}, {states}."
    if not failed:
        return text
    # Tasks that were cancelled, as by --max-failures, would hide those that really failed.
    failed = [job for job in failed if job.state is JobState.FAILED] or failed
    indices, first = format_indices(job.index or 0 for job in failed), _first(failed)
    listed = indices if len(indices) <= LINE_LENGTH else f"{indices[:LINE_LENGTH]}..."
    return f"{text} Failed: {listed}. The first was task {first.index}: {first.reason}"


async def _last_lines(backend: Backend, job: Job) -> list[str]:
    """Of the host whose exit ended the job, without tokens and the values of the job's secrets."""
    if not (runs := await backend.lookup.runs(job.id, range(max(job.runs, 1), job.runs + 1))):
        return []
    exited = job.why.find(c.Exited)
    host, role = (
        (exited.host, failed_role(exited.detail)) if exited else (runs[0].members[0].host, "")
    )
    # A restored process has the values of an earlier run.
    began = job.submitted if runs[0].restored else runs[0].start
    secrets = await _secrets_since(backend, job, began)
    await _await_late_output(backend, job)
    hide = partial(redacted, secrets=secrets or ())
    lines = await backend.output_tail.last_lines(
        job.id, job.runs, host, LAST_LINES, role=role, hide=hide
    )
    if not lines:
        return []
    logs = f"`tenure logs {f'{job.array}_{job.index}' if job.array else job.id}`"
    if await backend.identities.has_lapsed(job.request.user):  # They may not read it any more.
        return [f"Its last lines are left out, since your sign-in has ended. See {logs}."]
    if secrets is None:
        return [f"Its last lines are left out, since a secret of it has changed. See {logs}."]
    shown = (f"    {printable(line)[:LINE_LENGTH]}" for line in lines)
    return ["\n".join([f"The last lines of {logs}:", *shown])]


async def _await_late_output(backend: Backend, job: Job) -> None:
    """A host may report an exit before it has sent the end of the output."""
    late, deadline = backend.late_output, time.monotonic() + LATE_SECONDS
    for part in (await late.of([job]))[job.id]:
        while late.may_come(part) and time.monotonic() < deadline:
            if await backend.output.stored_of(job.id, part.run, part.host) is Stored.ALL:
                break
            await asyncio.sleep(POLL_SECONDS)


async def _secrets_since(backend: Backend, job: Job, began: Millis) -> list[str] | None:
    """None if one was replaced or removed since, so that its value is no longer known."""
    if not (names := job.request.command and job.request.command.secrets):
        return []
    find = partial(find_secrets, backend, job.request.user, job.budget, names)
    found = await find(set_before=began)
    return list(found.values()) if found.keys() == set(names) and found == await find() else None
