"""Makes the core's calls, to the operators' webhook or a job's own, and says how each went."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from tenure.projections.replica import Replica
from tenure.schemas.decisions import CallPerson
from tenure.schemas.events import CallEnded
from tenure.schemas.units import plural
from tenure.services.decision.letters import Address, Letter, Letters
from tenure.services.decision.outcomes import tell_core, told_already
from tenure.services.decision.webhooks import post
from tenure.streams.log import Log
from tenure.streams.topics import Topic

TRIES = 20  # about an hour
TRIES_FOR_A_JOB = 10  # about eight minutes, since the job's later news waits
FIRST_PAUSE_SECONDS = 1.0
LONGEST_PAUSE_SECONDS = 300.0
POSTS_AT_ONCE = 4

logger = logging.getLogger(__name__)


class _NoWebhook(Exception):
    """There is no use in trying again."""


class Caller:
    def __init__(self, log: Log, replica: Replica) -> None:
        self._log = log
        self._replica = replica
        self._unread = replica.inputs.get(Topic.HOSTS, 0)
        self._config = replica.cluster.config
        self._last_taken = 0
        self._waiting: asyncio.Queue[CallPerson | Letter] = asyncio.Queue()
        self._posting = asyncio.Semaphore(POSTS_AT_ONCE)
        self._letters = Letters()
        self._lines: dict[int, deque[Letter]] = {}  # by job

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
        made = await told_already(self._log, self._unread, CallEnded) if has_calls else set()
        async with asyncio.TaskGroup() as calls:
            while True:
                match await self._waiting.get():
                    case CallPerson() as call if call.number not in made:
                        calls.create_task(self._call_person(call))
                    case Letter(news) as letter if news.number not in made:
                        line = self._lines.setdefault(news.job, deque())
                        line.append(letter)
                        if len(line) == 1:
                            calls.create_task(self._tell_owner(news.job))

    async def _call_person(self, call: CallPerson) -> None:
        attempt = partial(self._post_to_operators, call)
        fault = await _patiently(attempt, lambda: TRIES, "Check `webhook` in [health]")
        if fault:
            logger.error("gave up on call %d: %s. It said: %s", call.number, fault, call.reason)
        await tell_core(self._log, CallEnded(call.number, fault))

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
            await tell_core(self._log, CallEnded(line[0].call.number, await self._deliver(line[0])))
            line.popleft()
        del self._lines[job]

    async def _deliver(self, letter: Letter) -> str:
        """A dead address gets one try for each call, or an array's calls would pile up for days."""
        if (address := letter.address) is None:
            return "the job ended too long ago for its webhook to be known"
        attempt = partial(self._post_to_owner, letter, address)
        remedy = "Check the job's --webhook"
        fault = await _patiently(attempt, lambda: 1 if address.is_dead else TRIES_FOR_A_JOB, remedy)
        address.is_dead = bool(fault)
        return fault

    async def _post_to_owner(self, letter: Letter, address: Address) -> str:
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
