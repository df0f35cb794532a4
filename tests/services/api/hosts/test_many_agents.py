"""What an API does once for all of its agents, and not once for each."""

import asyncio

import pytest

from tenure.schemas.errors import Unavailable
from tenure.schemas.events import Heartbeat
from tenure.schemas.http.people import Role
from tenure.services.api.auth import authentication
from tenure.streams.events import decode_usage
from tenure.streams.topics import Topic

BEATS = [Heartbeat(f"h-{number}") for number in range(50)]


async def test_heartbeats_that_come_together_share_an_append(lab, monkeypatch):
    append, sizes = lab.log.append, []
    monkeypatch.setattr(lab.log, "append", lambda t, vs: sizes.append(len(vs)) or append(t, vs))
    impatient, *others = [asyncio.create_task(lab.backend.usage.append(each)) for each in BEATS]
    await asyncio.sleep(0)
    impatient.cancel()
    await asyncio.gather(*others)
    events = [decode_usage(each) async for some in lab.log.read(Topic.USAGE) for each in some]
    assert [each for each in events if each in BEATS] == BEATS
    assert len(BEATS) in sizes


async def test_every_sender_learns_that_its_batch_failed_and_the_next_goes(lab, monkeypatch):
    async def refuse(topic, values):
        raise Unavailable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(lab.backend.writer, "append", refuse)
        for appending in asyncio.as_completed([lab.backend.usage.append(each) for each in BEATS]):
            with pytest.raises(Unavailable):
                await appending
    await lab.admin.post("agent/h-1/heartbeat")


async def test_a_token_is_looked_up_again_only_once_some_token_has_changed(lab, monkeypatch):
    monkeypatch.setattr(authentication, "CACHED_SECONDS", 0)
    agent, find, sought = await lab.caller("h-1", Role.AGENT), lab.backend.tokens.find, []
    monkeypatch.setattr(lab.backend.tokens, "find", lambda s: sought.append(s) or find(s))
    for _ in range(3):
        await agent.post("agent/h-1/heartbeat")
    assert sought == [agent.secret]
    await lab.backend.tokens.revoke(2)  # as another API would, with no word to this one
    await agent.refusal(401, "POST", "agent/h-1/heartbeat")


async def test_a_failed_query_for_the_tokens_refuses_no_later_request(lab, monkeypatch):
    async def fail():
        raise Unavailable("the database is restarting")

    agent = await lab.caller("h-1", Role.AGENT)
    with monkeypatch.context() as patch:
        patch.setattr(authentication, "CACHED_SECONDS", 0)
        patch.setattr(lab.backend.tokens, "version", fail)
        await agent.refusal(503, "POST", "agent/h-1/heartbeat")
    await agent.post("agent/h-1/heartbeat")
