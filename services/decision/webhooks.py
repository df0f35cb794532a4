"""Posts to the operators' webhook and to jobs' own, and reports each result to the core.

Whoever knows a webhook's URL can use it. So no message here quotes one, or an error that might.
"""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from weakref import WeakValueDictionary

import aiohttp

from tenure.projections.replica import Replica
from tenure.projections.state.jobs import Job
from tenure.schemas.decisions import CallPerson, News, TellOwner
from tenure.schemas.events import CallEnded
from tenure.schemas.system.retry import backoff, retry
from tenure.schemas.wording import plural
from tenure.services.decision.results import report_result, reported_numbers
from tenure.streams.log import Log
from tenure.streams.topics import Topic

REPLY_SECONDS = 20
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
TRIES = 20  # about an hour
TRIES_FOR_A_JOB = 10  # about eight minutes, since the job's later notifications wait for it

# How many posts may be open at once. Separate limits keep a slow webhook from delaying others.
POSTS_TO_OPERATORS = 4
POSTS_PER_URL = 4
POSTS_PER_OWNER = 32

logger = logging.getLogger(__name__)


class PostFailed(Exception):
    """The webhook did not accept a post. It may on another try."""


class _WebhookRemoved(Exception):
    """The configuration no longer allows the post, so it is not tried again."""


@dataclass
class JobWebhook:
    """One URL of one owner, shared by the notifications that wait to be posted there."""

    url: str
    url_limit: asyncio.Semaphore
    owner_limit: asyncio.Semaphore
    is_dead: bool = False  # The last notification to it failed on every try.


class JobNotification(NamedTuple):
    call: TellOwner
    webhook: JobWebhook | None  # None if the state no longer holds the job
    body: dict[str, object]


class WebhookSender:
    def __init__(self, log: Log, replica: Replica) -> None:
        self._log = log
        self._replica = replica
        self._first_unread = replica.inputs.get(Topic.HOSTS, 0)
        self._config = replica.cluster.config
        self._last_queued = 0
        self._queue: asyncio.Queue[CallPerson | JobNotification] = asyncio.Queue()
        self._pending_by_job: dict[int, deque[JobNotification]] = {}
        self._operators_limit = asyncio.Semaphore(POSTS_TO_OPERATORS)
        # An entry of these lasts only while a notification refers to it.
        self._webhooks = WeakValueDictionary[tuple[str, str], JobWebhook]()
        self._owner_limits = WeakValueDictionary[str, asyncio.Semaphore]()

    def queue_new_calls(self) -> None:
        """Call this only between steps, so that nothing is posted before it is committed."""
        cluster, last = self._replica.cluster, self._last_queued
        self._config, self._last_queued = cluster.config, cluster.last_call
        numbers = range(last + 1, cluster.last_call + 1) if last else sorted(cluster.calls)
        for call in filter(None, map(cluster.calls.get, numbers)):
            self._queue.put_nowait(self._for_owner(call) if isinstance(call, TellOwner) else call)

    async def run(self) -> None:
        done: set[int] = set()
        if self._replica.cluster.calls:
            done = await reported_numbers(self._log, self._first_unread, CallEnded)
        async with asyncio.TaskGroup() as tasks:
            while True:
                match await self._queue.get():
                    case CallPerson() as call if call.number not in done:
                        tasks.create_task(self._notify_operators(call))
                    case JobNotification(call) as notification if call.number not in done:
                        pending = self._pending_by_job.setdefault(call.job, deque())
                        pending.append(notification)
                        if len(pending) == 1:
                            tasks.create_task(self._notify_owner(call.job))

    async def _notify_operators(self, call: CallPerson) -> None:
        attempt = partial(self._post_to_operators, call)
        if fault := await _deliver(attempt, lambda: TRIES, "Check `webhook` in [health]"):
            logger.error("gave up on call %d: %s. It said: %s", call.number, fault, call.reason)
        await report_result(self._log, CallEnded(call.number, fault))

    async def _post_to_operators(self, call: CallPerson) -> None:
        body = {"text": call.reason, "host": call.host, "job": call.job, "number": call.number}
        async with self._operators_limit:
            if self._config.health.webhook is None:
                raise _WebhookRemoved("[health] has no webhook any more")
            try:
                await post(self._config.health.webhook, body, self._idempotency_key(call))
            except PostFailed as fault:
                logger.warning("call %d failed: %s", call.number, fault)
                raise

    def _for_owner(self, call: TellOwner) -> JobNotification:
        job = self._replica.cluster.jobs.get(call.job)
        if job is None or job.request.command is None or job.request.command.webhook is None:
            return JobNotification(call, None, {})
        owner, url = job.request.user, job.request.command.webhook
        owner_limit = self._owner_limits.setdefault(owner, asyncio.Semaphore(POSTS_PER_OWNER))
        new = JobWebhook(url, asyncio.Semaphore(POSTS_PER_URL), owner_limit)
        return JobNotification(call, self._webhooks.setdefault((owner, url), new), _body(call, job))

    async def _notify_owner(self, job: int) -> None:
        """Posts a job's notifications one at a time, so that they arrive in order."""
        pending = self._pending_by_job[job]
        while pending:
            fault = await self._deliver_to_owner(pending[0])
            await report_result(self._log, CallEnded(pending[0].call.number, fault))
            pending.popleft()
        del self._pending_by_job[job]

    async def _deliver_to_owner(self, notification: JobNotification) -> str:
        call, webhook, body = notification
        if webhook is None:
            return "the job ended too long ago for its webhook to be known"

        async def attempt() -> None:
            # The owner's limit is taken last, so that a hanging URL holds little of it.
            async with webhook.url_limit, webhook.owner_limit:
                if not webhook.url.startswith(self._config.jobs.webhooks):
                    raise _WebhookRemoved("[jobs] webhooks no longer allows the job's address")
                await post(webhook.url, body, self._idempotency_key(call))

        def max_tries() -> int:
            # With full retries, an array's notifications to a dead URL would pile up for days.
            return 1 if webhook.is_dead else TRIES_FOR_A_JOB

        fault = await _deliver(attempt, max_tries, "Check the job's --webhook")
        webhook.is_dead = bool(fault)
        return fault

    def _idempotency_key(self, call: CallPerson | TellOwner) -> str:
        return f"{self._replica.head.origin}-{call.number}"


async def _deliver(
    attempt: Callable[[], Awaitable[None]], max_tries: Callable[[], int], remedy: str
) -> str:
    """Why the post failed in the end, or "" if it was accepted."""
    tries = 1

    def pauses() -> Iterator[float]:
        nonlocal tries
        for pause in backoff(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, jitter=0):
            if tries >= max_tries():
                return
            tries += 1
            yield pause

    try:
        await retry(attempt, on=PostFailed, pauses=pauses())
    except _WebhookRemoved as why:
        return str(why)
    except PostFailed as fault:
        return f"{fault}, on the last of {plural(tries, 'attempt')}. {remedy}"
    return ""


async def post(url: str, body: Mapping[str, object], idempotency_key: str) -> None:
    headers = {"Idempotency-Key": idempotency_key}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(REPLY_SECONDS)) as session,
            session.post(url, json=body, headers=headers, allow_redirects=False) as reply,
        ):
            if not HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES:
                raise PostFailed(f"the webhook answered with status {reply.status}")
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise PostFailed(f"the webhook {_describe(error)}") from None


def _describe(error: Exception) -> str:
    match error:
        case TimeoutError():
            return f"did not answer within {REPLY_SECONDS} s"
        case aiohttp.ClientSSLError():
            return "has no certificate that this machine trusts, or speaks no TLS"
        case aiohttp.ClientConnectorDNSError():
            return "has a host name that was not found"
        case OSError(errno=int(code)):
            return f"cannot be reached: {os.strerror(code)}"
        case ValueError():
            return "has no valid URL"
    return "hung up, or speaks no HTTP"


def _body(call: TellOwner, job: Job) -> dict[str, object]:
    has_ended = call.news is News.ENDED
    id = job.id if job.index is None else f"{job.array}_{job.index}"
    return {
        "text": f"job {id} {job.state if has_ended else call.news}: {call.reason}",
        "news": call.news,
        "job": job.id,
        "array": job.array,
        "array_index": job.index,
        "name": job.request.name,
        "run": call.run,
        "state": job.state if has_ended else None,
        "exit_code": job.exit_code if has_ended else None,
        "number": call.number,
    }
