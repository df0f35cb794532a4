"""The relay connects a `tenure exec` client to a host's agent."""

import asyncio

import aiohttp
import pytest

from tenure.schemas.http.exec_stream import Frame, FrameKind
from tenure.services.api.exec import relay


async def test_a_ticket_admits_one_socket_and_a_client_that_leaves_hangs_up(lab):
    await lab.admin.submit()
    entering = asyncio.create_task(lab.admin.post("relay/jobs/1/enter"))
    (ticket,) = (await lab.admin.get("relay/agent/h-1/knocks?wait=30"))["tickets"]
    async with lab.admin.dial(ticket) as agent:
        async with lab.admin.dial(await entering) as client:
            await client.send_bytes(b"hello")
            assert await agent.receive_bytes() == b"hello"
            with pytest.raises(aiohttp.WSServerHandshakeError):
                await lab.admin.dial(ticket)
        assert await agent.receive_bytes() == Frame(FrameKind.HANG_UP).encode()


async def test_a_stream_needs_a_token_too(lab):
    with pytest.raises(aiohttp.WSServerHandshakeError):
        await lab.session.ws_connect(f"{lab.url}/v1/relay/lines/abc")


async def test_an_agent_that_listens_at_another_api_is_explained(lab, monkeypatch):
    monkeypatch.setattr(relay, "CONNECT_TIMEOUT_SECONDS", 0.05)
    await lab.admin.submit()
    assert "several APIs" in await lab.admin.refusal(503, "POST", "relay/jobs/1/enter")
