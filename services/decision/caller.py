"""Calls a person: posts each of the core's calls to the webhook, and tells the core how it went.

The address is all that it takes to use a webhook, so no message here quotes it, nor an error that
might.
"""

import asyncio
import logging
import os
from contextlib import aclosing, suppress
from http import HTTPStatus

import aiohttp

from tenure.projections.replica import Replica
from tenure.schemas.decisions import Call
from tenure.schemas.events import PersonCalled
from tenure.streams.events import decode_event, send
from tenure.streams.log import Log, LogUnavailable
from tenure.streams.topics import Topic

TRIES = 20  # about an hour
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
REPLY_SECONDS = 20
POSTS_AT_ONCE = 4

logger = logging.getLogger(__name__)


class Caller:
    def __init__(self, log: Log, replica: Replica) -> None:
        self._log = log
        self._replica = replica
        self._unread = replica.inputs.get(Topic.HOSTS, 0)
        self._webhook: str | None = None
        self._last_taken = 0
        self._waiting: asyncio.Queue[Call] = asyncio.Queue()
        self._posting = asyncio.Semaphore(POSTS_AT_ONCE)

    def take_up_calls(self) -> None:
        """Call it only while the cluster holds no uncommitted decision."""
        cluster = self._replica.cluster
        self._webhook = cluster.config.health.webhook
        if cluster.last_call > self._last_taken:
            for number in sorted(cluster.calls):
                if number > self._last_taken:
                    self._waiting.put_nowait(cluster.calls[number])
            self._last_taken = cluster.last_call

    async def run(self) -> None:
        made = await self._made_by_earlier_leaders() if self._replica.cluster.calls else set()
        async with asyncio.TaskGroup() as calls:
            while True:
                call = await self._waiting.get()
                if call.number not in made:
                    calls.create_task(self._make(call))

    async def _made_by_earlier_leaders(self) -> set[int]:
        """Calls whose outcome is in the log, though no step has taken it in yet."""
        made: set[int] = set()
        async with aclosing(self._log.read(Topic.HOSTS, self._unread)) as batches:
            async for records in batches:
                events = map(decode_event, records)
                made.update(each.number for each in events if isinstance(each, PersonCalled))
        return made

    async def _make(self, call: Call) -> None:
        outcome = PersonCalled(call.number, await self._post_patiently(call))
        if outcome.fault:
            logger.error(
                "gave up on call %d: %s. It said: %s", call.number, outcome.fault, call.reason
            )
        while True:
            with suppress(LogUnavailable):
                await send(self._log, [outcome])
                return
            await asyncio.sleep(FIRST_PAUSE_SECONDS)

    async def _post_patiently(self, call: Call) -> str:
        """Empty if the webhook took the call, and else why it did not."""
        pause = FIRST_PAUSE_SECONDS
        for tries in range(1, TRIES + 1):
            async with self._posting:
                if self._webhook is None:
                    return "[health] has no webhook any more"
                fault = await _post(self._webhook, call, self._replica.head.origin)
            if not fault or tries == TRIES:
                break
            if tries == 1:
                logger.warning("call %d failed, and is tried again: %s", call.number, fault)
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        return fault and f"{fault}, on the last of {TRIES} tries. Check `webhook` in [health]"


async def _post(webhook: str, call: Call, cluster: str) -> str:
    body = {
        "text": call.reason,
        "host": getattr(call, "host", None),
        "job": call.job,
        "number": call.number,
    }
    headers = {"Idempotency-Key": f"{cluster}-{call.number}"}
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
