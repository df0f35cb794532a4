"""One post to a webhook.

The address is all that it takes to use a webhook, so no message here quotes it, nor an error that
might.
"""

import asyncio
import logging
import os
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from weakref import WeakValueDictionary

import aiohttp

from tenure.projections.replica import Replica
from tenure.projections.state.jobs import Job
from tenure.schemas.decisions import CallPerson, News, TellOwner
from tenure.schemas.events import CallEnded
from tenure.schemas.wording import plural
from tenure.services.decision.results import report_result, reported_numbers
from tenure.streams.log import Log
from tenure.streams.topics import Topic

REPLY_SECONDS = 20


async def post(webhook: str, body: Mapping[str, object], key: str) -> str:
    """Empty if the webhook took it, and else why it did not."""
    headers = {"Idempotency-Key": key}
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(REPLY_SECONDS)) as session,
            session.post(webhook, json=body, headers=headers, allow_redirects=False) as reply,
        ):
            was_taken = HTTPStatus.OK <= reply.status < HTTPStatus.MULTIPLE_CHOICES
            return "" if was_taken else f"the webhook answered with status {reply.status}"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return f"the webhook {_trouble(error)}"


def _trouble(error: Exception) -> str:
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
            return "is no valid URL"
    return "hung up, or speaks no HTTP"


# MERGED: What a job's own webhook is told, and the turns that keep one owner's from delaying another's.

POSTS_TO_AN_ADDRESS = 4
POSTS_FOR_AN_OWNER = 32


class JobWebhook:
    """Its owner's share of connections is taken last, so that a dead address holds few of them."""

    def __init__(self, url: str, owners_turns: asyncio.Semaphore) -> None:
        self.url = url
        self.is_dead = False  # A call was given up on, and none has been taken since.
        self._turns = asyncio.Semaphore(POSTS_TO_AN_ADDRESS), owners_turns

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turns[0], self._turns[1]:
            yield


class JobNotification(NamedTuple):
    call: TellOwner
    address: JobWebhook | None  # None if the job was forgotten before the call was taken up
    body: dict[str, object]


class Letters:
    """An address is known only while a letter waits for it."""

    def __init__(self) -> None:
        self._addresses: WeakValueDictionary[tuple[str, str], JobWebhook] = WeakValueDictionary()
        self._owners: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def write(self, call: TellOwner, job: Job | None) -> JobNotification:
        if job is None or job.request.command is None or job.request.command.webhook is None:
            return JobNotification(call, None, {})
        owner, url = job.request.user, job.request.command.webhook
        turns = self._owners.setdefault(owner, asyncio.Semaphore(POSTS_FOR_AN_OWNER))
        address = self._addresses.setdefault((owner, url), JobWebhook(url, turns))
        return JobNotification(call, address, _body(call, job))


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


# MERGED: Makes the core's calls, to the operators' webhook or a job's own, and says how each went.

TRIES = 20  # about an hour
TRIES_FOR_A_JOB = 10  # about eight minutes, since the job's later news waits
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
POSTS_AT_ONCE = 4

logger = logging.getLogger(__name__)


class _NoWebhook(Exception):
    """There is no use in trying again."""


class WebhookSender:
    def __init__(self, log: Log, replica: Replica) -> None:
        self._log = log
        self._replica = replica
        self._unread = replica.inputs.get(Topic.HOSTS, 0)
        self._config = replica.cluster.config
        self._last_taken = 0
        self._waiting: asyncio.Queue[CallPerson | JobNotification] = asyncio.Queue()
        self._posting = asyncio.Semaphore(POSTS_AT_ONCE)
        self._letters = Letters()
        self._lines: dict[int, deque[JobNotification]] = {}  # by job

    def take_up_calls(self) -> None:
        """Call it only while the cluster holds no uncommitted decision."""
        cluster, taken = self._replica.cluster, self._last_taken
        self._config, self._last_taken = cluster.config, cluster.last_call
        numbers = range(taken + 1, cluster.last_call + 1) if taken else sorted(cluster.calls)
        for call in filter(None, map(cluster.calls.get, numbers)):
            if isinstance(call, CallPerson):
                self._waiting.put_nowait(call)
            else:
                self._waiting.put_nowait(self._letters.write(call, cluster.jobs.get(call.job)))

    async def run(self) -> None:
        has_calls = bool(self._replica.cluster.calls)
        made = await reported_numbers(self._log, self._unread, CallEnded) if has_calls else set()
        async with asyncio.TaskGroup() as calls:
            while True:
                match await self._waiting.get():
                    case CallPerson() as call if call.number not in made:
                        calls.create_task(self._call_person(call))
                    case JobNotification(news) as letter if news.number not in made:
                        line = self._lines.setdefault(news.job, deque())
                        line.append(letter)
                        if len(line) == 1:
                            calls.create_task(self._tell_owner(news.job))

    async def _call_person(self, call: CallPerson) -> None:
        attempt = partial(self._post_to_operators, call)
        fault = await _patiently(attempt, lambda: TRIES, "Check `webhook` in [health]")
        if fault:
            logger.error("gave up on call %d: %s. It said: %s", call.number, fault, call.reason)
        await report_result(self._log, CallEnded(call.number, fault))

    async def _post_to_operators(self, call: CallPerson) -> str:
        body = {"text": call.reason, "host": call.host, "job": call.job, "number": call.number}
        async with self._posting:
            if self._config.health.webhook is None:
                raise _NoWebhook("[health] has no webhook any more")
            fault = await post(self._config.health.webhook, body, self._key(call.number))
        if fault:
            logger.warning("call %d failed: %s", call.number, fault)
        return fault

    async def _tell_owner(self, job: int) -> None:
        """One letter after another, so that a job's news comes in order."""
        line = self._lines[job]
        while line:
            await report_result(
                self._log, CallEnded(line[0].call.number, await self._deliver(line[0]))
            )
            line.popleft()
        del self._lines[job]

    async def _deliver(self, letter: JobNotification) -> str:
        """A dead address gets one try for each call, or an array's calls would pile up for days."""
        if (address := letter.address) is None:
            return "the job ended too long ago for its webhook to be known"
        attempt = partial(self._post_to_owner, letter, address)
        remedy = "Check the job's --webhook"
        fault = await _patiently(attempt, lambda: 1 if address.is_dead else TRIES_FOR_A_JOB, remedy)
        address.is_dead = bool(fault)
        return fault

    async def _post_to_owner(self, letter: JobNotification, address: JobWebhook) -> str:
        async with address.turn():
            if not address.url.startswith(self._config.jobs.webhooks):
                raise _NoWebhook("[jobs] webhooks no longer allows the job's address")
            return await post(address.url, letter.body, self._key(letter.call.number))

    def _key(self, number: int) -> str:
        return f"{self._replica.head.origin}-{number}"


async def _patiently(
    attempt: Callable[[], Awaitable[str]], most_tries: Callable[[], int], remedy: str
) -> str:
    """Empty if the webhook took the call, and else why it did not."""
    pause, tries = FIRST_PAUSE_SECONDS, 1
    try:
        while (fault := await attempt()) and tries < most_tries():
            await asyncio.sleep(pause)
            pause, tries = min(2 * pause, LONGEST_PAUSE_SECONDS), tries + 1
    except _NoWebhook as why:
        return str(why)
    return fault and f"{fault}, on the last of {plural(tries, 'attempt')}. {remedy}"
