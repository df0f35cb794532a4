"""Importing and removing people, and what happens to their tokens."""

import asyncio

import aiohttp
import pytest

from tenure.schemas.http.exec_stream import Frame, FrameKind
from tenure.schemas.http.people import Role
from tenure.services.api.auth import authentication
from tests.support.api import Caller
from tests.support.waiting import until


def caller_with(lab, token):
    return Caller(lab.session, lab.url, token["secret"])


async def open_poll(lab, caller, backend=None):
    polling = asyncio.create_task(caller.send("GET", "/v1/decisions", cursor="999.0", wait=30))
    await until(lambda: (backend or lab.backend).open_requests._open)
    return polling


async def test_150_are_imported_all_or_none_and_get_one_token_each(either_lab):
    lab = either_lab
    people = [
        {"name": f"p{n}", "account": f"u{n}", "budgets": ["vision"], "default": "language/eval"}
        for n in range(150)
    ]
    asked = {"people": people, "tokens": True}
    faulty = asked | {"people": [*people, {"name": "last", "budgets": ["vison"]}]}
    assert "Did you mean vision?" in await lab.admin.refusal(400, "POST", "people", faulty)
    assert len((await lab.admin.post("people", asked | {"dry_run": True}))["added"]) == 150
    assert (await lab.admin.get("people"), len(await lab.admin.get("tokens"))) == ([], 1)

    tokens = (await lab.admin.post("people", asked))["tokens"]
    again = await lab.admin.post("people", asked)
    assert (len(tokens), len(again["unchanged"]), again["tokens"]) == (150, 150, [])
    job = await caller_with(lab, tokens[7]).submit()
    assert (job["user"], job["budget"]) == ("p7", "language/eval")
    assert (await lab.admin.get("agent/h-1/jobs/1/launch"))["user"] == "u7"
    assert (await lab.admin.submit(user="p8"))["budget"] == "language/eval"


@pytest.mark.parametrize(("jobs", "state"), [("cancel", "cancelled"), ("keep", "queued")])
async def test_someone_leaves(lab, jobs, state):
    entry = {"name": "ann", "account": "u1", "budgets": ["vision"]}
    (token,) = (await lab.admin.post("people", {"people": [entry], "tokens": True}))["tokens"]
    await caller_with(lab, token).submit(hold=True)
    assert "cancel" in await lab.admin.refusal(409, "POST", "people/remove", name="ann")
    await lab.admin.post("people/remove", name="ann", jobs=jobs)
    await caller_with(lab, token).refusal(401, "GET", "jobs")
    assert (await lab.admin.get("jobs/1"))["state"] == state
    left = [(each["account"], each["budgets"]) for each in await lab.admin.get("people")]
    assert left == ([("u1", [])] if jobs == "keep" else [])
    await lab.admin.refusal(409, "POST", "people/remove", name="admin")


async def test_a_person_lists_and_revokes_their_own_tokens_alone(lab):
    first, second = [await lab.caller("h-1", Role.RESEARCHER, "vision") for _ in range(2)]
    namesake = await (await lab.caller("h-1", Role.AGENT)).get("tokens/self")
    assert [each["id"] for each in await first.get("tokens")] == [2, 3]
    await first.refusal(403, "DELETE", f"tokens/{namesake['id']}")
    await first.ok("DELETE", "tokens/3")
    await second.refusal(401, "GET", "jobs")


async def test_a_long_poll_ends_when_its_token_expires(lab):
    token = await lab.admin.post("tokens", {"user": "x", "role": "operator", "lifetime": 1})
    assert "expired" in await caller_with(lab, token).refusal(
        401, "GET", "decisions?cursor=999.0&wait=30"
    )
    await caller_with(lab, token).refusal(401, "GET", "jobs")
    assert [each["user"] for each in await lab.admin.get("tokens")] == ["admin"]


async def test_long_polls_end_when_their_token_is_revoked_at_any_api(lab, monkeypatch):
    monkeypatch.setattr(authentication, "CACHED_SECONDS", 0.1)
    here = await lab.caller("x", Role.OPERATOR)
    server, _, url = await lab.start_api()
    polls = (
        await open_poll(lab, here),
        await open_poll(lab, Caller(lab.session, url, here.secret), server.backend),
    )
    await lab.admin.ok("DELETE", "tokens/2")
    assert [status for status, _ in await asyncio.gather(*polls)] == [401, 401]


async def test_a_stream_is_hung_up_when_its_token_is_revoked(lab):
    ann = await lab.caller("ann", Role.RESEARCHER, "vision")
    await ann.submit()
    entering = asyncio.create_task(ann.post("relay/jobs/1/enter"))
    (ticket,) = (await lab.admin.get("relay/agent/h-1/knocks?wait=30"))["tickets"]
    async with lab.admin.dial(ticket) as agent, ann.dial(await entering) as client:
        await client.send_bytes(b"hello")
        assert await agent.receive_bytes() == b"hello"
        await lab.admin.ok("DELETE", "tokens/2")
        assert await agent.receive_bytes() == Frame(FrameKind.HANG_UP).encode()
        assert (await client.receive()).type in (aiohttp.WSMsgType.CLOSE, aiohttp.WSMsgType.CLOSED)
