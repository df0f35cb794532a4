"""A client reads its own writes, whichever API answers."""

import asyncio

import pytest

from tenure import AsyncClient, Client
from tenure.schemas.http.protocol import STEP_HEADER
from tenure.services.api.replica.follower import EVERY_STEP
from tests.support.api import stop
from tests.support.waiting import until


class LaggingLog:
    """Its followers hear of nothing until `flowing` is set."""

    def __init__(self, log):
        self._log, self.flowing = log, asyncio.Event()

    def __getattr__(self, name):
        return getattr(self._log, name)

    async def follow(self, start):
        await self.flowing.wait()
        async for records in self._log.follow(start):
            yield records


async def call(method, *arguments):
    if isinstance(method.__self__, AsyncClient):
        return await method(*arguments)
    return await asyncio.to_thread(method, *arguments)


@pytest.mark.parametrize("kind", [Client, AsyncClient])
async def test_an_api_that_trails_waits_for_what_the_client_has_seen(lab, empty_home, kind):
    lab.log = LaggingLog(lab.log)
    trailing, _, trailing_url = await lab.start_api()
    (empty_home / "url").write_text(lab.url)
    client = kind(token=lab.admin.secret)
    job = await call(client.submit, ["train"])

    await stop(lab.serving)
    (empty_home / "url").write_text(trailing_url)
    lab.server._socket.close()
    listing = asyncio.create_task(call(client.jobs))
    await until(lambda: listing.done() or EVERY_STEP in trailing.backend.notifier._listeners)
    lab.log.flowing.set()
    assert [each.id for each in await listing] == [job.id]
    await call(client.close)


async def test_a_step_that_the_journal_never_had_holds_up_nothing(lab):
    for step in ("999999", "9" * 40, "-1", "soon"):
        assert await lab.admin.send("GET", "/v1/jobs", headers={STEP_HEADER: step}) == (200, [])
