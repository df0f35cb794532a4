"""What a job's own webhook is told, and the turns that keep one owner's from delaying another's."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from tenure.projections.state.jobs import Job
from tenure.schemas.decisions import News, TellOwner

POSTS_TO_AN_ADDRESS = 4
POSTS_FOR_AN_OWNER = 32


class Address:
    """Its owner's share of connections is taken last, so that a dead address holds few of them."""

    def __init__(self, url: str, owners_turns: asyncio.Semaphore) -> None:
        self.url = url
        self.is_dead = False  # A call was given up on, and none has been taken since.
        self._turns = asyncio.Semaphore(POSTS_TO_AN_ADDRESS), owners_turns

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turns[0], self._turns[1]:
            yield


class Letter(NamedTuple):
    call: TellOwner
    address: Address | None  # None if the job was forgotten before the call was taken up
    body: dict[str, object]


class Letters:
    """An address is known only while a letter waits for it."""

    def __init__(self) -> None:
        self._addresses: WeakValueDictionary[tuple[str, str], Address] = WeakValueDictionary()
        self._owners: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def write(self, call: TellOwner, job: Job | None) -> Letter:
        if job is None or job.request.command is None or job.request.command.webhook is None:
            return Letter(call, None, {})
        owner, url = job.request.user, job.request.command.webhook
        turns = self._owners.setdefault(owner, asyncio.Semaphore(POSTS_FOR_AN_OWNER))
        address = self._addresses.setdefault((owner, url), Address(url, turns))
        return Letter(call, address, _body(call, job))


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
