"""Reads new decisions from SQL, and puts in the outbox those that a job's owner wants to hear."""

from collections.abc import Iterator, Mapping

from tenure.projections.sql.store.notifications import Notification, Recipient, Subscriber
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.jobs import Job
from tenure.schemas import causes as c
from tenure.schemas import decisions as d
from tenure.schemas.config.notifications import NotificationSettings
from tenure.schemas.decision_json import from_json
from tenure.schemas.errors import BadInput
from tenure.schemas.http.notifications import Channel
from tenure.schemas.jobs import JobRequest, JobState, Outcome
from tenure.schemas.notifications import NotifyOn
from tenure.services.api.backend import Backend

STEPS_AT_ONCE = 200
_TYPES = ("place", "end_run", "hold", "note_quiet", "finish")
_NOBODY = Subscriber()


def is_failure(job: Job) -> bool:
    """A job that a person cancelled has not failed, but one that lost a dependency has."""
    is_unasked = job.state is JobState.CANCELLED and not job.why.find(c.Requested)
    return job.state is JobState.FAILED or is_unasked


def is_live(cluster: Cluster, id: int) -> bool:
    """Whether the job, or any task of the array with this id, has yet to end."""
    gate = cluster.gates.by_id.get(id)
    return id in cluster.live or bool(gate and gate.live)


def mail_address(site: NotificationSettings, to: Recipient, person: Subscriber) -> str:
    return site.full_address(to.address or person.mail or to.user)


def _recipients(
    site: NotificationSettings, request: JobRequest, person: Subscriber
) -> Iterator[Recipient]:
    if (command := request.command) is None or NotifyOn.NONE in command.notify:
        return
    has_asked = bool(command.notify or command.notify_to)
    if command.shell and not has_asked:  # A shell "fails" whenever its last command does.
        return
    by_mail = Recipient(request.user, Channel.MAIL.value, command.notify_to)
    if (has_asked or person.mail) and mail_address(site, by_mail, person):
        yield by_mail
    if person.has_chat:
        yield Recipient(request.user, Channel.CHAT.value, "")


async def require_recipient(backend: Backend, request: JobRequest) -> None:
    """Refuse a job that asks for notifications which nobody would get.

    A Slurm script is let through, since Slurm too accepts --mail-type where no mail is set up.
    """
    command, site = request.command, backend.cluster.config.notifications
    if not command or command.slurm or NotifyOn.NONE in command.notify:
        return
    if command.notify_to:
        require_address(site, command.notify_to)
    elif command.notify:
        person = await backend.subscribers.find(request.user) or _NOBODY
        if not any(_recipients(site, request, person)):
            raise BadInput(
                f"the job asks for notifications, and {request.user} has not said where to. "
                "Run `tenure notify set` with --mail ADDRESS or --chat, or add --notify-to."
            )


def require_address(site: NotificationSettings, address: str) -> None:
    if not site.mail_server:
        raise BadInput(
            "this cluster sends no mail. Have an operator set mail_server in [notifications], "
            "or use `tenure notify set --chat`."
        )
    if not site.full_address(address):
        raise BadInput(f"{address!r} has no domain. Write it like name@example.org.")


async def collect(backend: Backend, after: int, last: int) -> None:
    """Add the notifications of the steps that follow `after`, up to `last`."""
    people = await backend.subscribers.all()
    if not (people or backend.cluster.config.notifications.mail_server):
        return await backend.outbox.add([], last)
    for start in range(after, last, STEPS_AT_ONCE):
        steps = range(start + 1, min(start + STEPS_AT_ONCE, last) + 1)
        await backend.outbox.add(await _notifications_in(backend, steps, people), steps[-1])
    return None


async def _notifications_in(
    backend: Backend, steps: range, people: Mapping[str, Subscriber]
) -> list[tuple[Recipient, Notification]]:
    async with backend.lookup.whole_history() as history:
        decided = await history.decisions_in(steps, _TYPES)
    found: list[tuple[Recipient, Notification]] = []
    seen = set()
    for fields in decided:
        job = await backend.lookup.job(fields["job"])
        request, id = job.request, job.array or job.id
        person = people.get(request.user, _NOBODY)
        recipients = list(_recipients(backend.cluster.config.notifications, request, person))
        if not (recipients and request.command and fields["step"] > person.step):
            continue
        published = from_json(fields)
        event, run = _event_of(published.decision, job)
        if event is None or (id, run := 0 if job.array else run, event) in seen:
            continue
        seen.add((id, run, event))
        if await _is_wanted(backend, id, event, request.command.notify or person.events):
            task = f"task {job.index}: " if job.array else ""
            reason = task + published.decision.reason
            notification = Notification(id, run, event.value, reason, published.time)
            found += [(to, notification) for to in recipients]
    return found


def _event_of(decision: d.Decision, job: Job) -> tuple[NotifyOn | None, int]:
    """The event and, if each run may have it, the run."""
    match decision:
        case d.Place(run=1):
            return NotifyOn.STARTED, 0
        case d.EndRun(outcome=Outcome.PREEMPTED | Outcome.LOST):
            return NotifyOn.PREEMPTED, decision.run
        case d.EndRun(outcome=Outcome.TIMED_OUT | Outcome.WARNED):
            return NotifyOn.TIME_LIMIT, decision.run
        case d.NoteQuiet(why=c.ProgressStopped() | c.SomeGpusIdle()):
            return NotifyOn.QUIET, decision.run
        case d.Hold(by="") | d.Hold(why=c.HeldForSecret()):
            return NotifyOn.HELD, job.runs
        case d.Finish():
            return NotifyOn.ENDED, 0
    return None, 0


async def _is_wanted(backend: Backend, id: int, event: NotifyOn, wanted: tuple[str, ...]) -> bool:
    """An array ends with its last task, and has then failed if any task has."""
    if NotifyOn.NONE in wanted or (event is NotifyOn.ENDED and is_live(backend.cluster, id)):
        return False
    if event is NotifyOn.ENDED and event not in wanted and NotifyOn.FAILED in wanted:
        selection = await backend.lookup.with_tasks(await backend.lookup.job(id))
        return any(map(is_failure, selection.jobs))
    return event in wanted
