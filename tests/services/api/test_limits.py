import asyncio
from urllib.parse import urlsplit

import pytest

from tenure import AsyncClient, Client
from tenure.schemas.api import MAX_BODY_BYTES, Role
from tenure.schemas.limits import MAX_ARRAY_TASKS
from tenure.services.api import throttle
from tenure.services.api.errors import Throttled
from tests.support.api import submission


class RefusingOnce:
    asked = 0

    def admit(self, *_):
        self.asked += 1
        if self.asked == 1:
            raise Throttled("wait", retry_after=1)


def allow(monkeypatch, **limits):
    for name, limit in limits.items():
        monkeypatch.setattr(throttle, name.upper(), limit)


async def test_a_large_body_is_refused_before_any_of_it_is_sent(lab):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(lab.url).port)
    writer.write(b"POST /v1/jobs HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (MAX_BODY_BYTES + 1))
    answer = await reader.readuntil(b"}")
    writer.close()
    assert answer.startswith(b"HTTP/1.1 413") and b"16,777,216 bytes" in answer


async def test_a_large_array_is_refused_with_the_limit(lab):
    body = submission(budget="vision", array=f"0-{MAX_ARRAY_TASKS}")
    assert f"{MAX_ARRAY_TASKS:,}" in await lab.admin.refusal(400, "POST", "jobs", body)


async def test_each_token_has_a_rate_of_its_own(lab, monkeypatch):
    allow(monkeypatch, requests_per_second=0.001, requests_in_a_burst=2.5)
    noisy, quiet = [await lab.caller(name, Role.RESEARCHER, "vision") for name in ("one", "two")]
    assert [(await noisy.send("GET", "/v1/hosts"))[0] for _ in range(4)] == [200, 200, 200, 429]
    assert "Try again in" in await noisy.refusal(429, "POST", "jobs", submission())
    assert 0 < int(noisy.headers["Retry-After"]) <= 500
    assert await quiet.get("jobs") == []


async def test_so_has_each_host_that_one_token_speaks_for(lab, monkeypatch):
    allow(monkeypatch, requests_per_second=0.001, requests_in_a_burst=0.5)
    beats = [(await lab.admin.send("POST", f"/v1/agent/{host}/heartbeat"))[0] for host in "abca"]
    assert beats == [204, 204, 204, 429]


async def test_costly_reading_stops_a_tokens_reading_and_nothing_else(lab, monkeypatch):
    allow(monkeypatch, reading_per_second=1e-9, reading_in_a_burst=1e-9)
    noisy, quiet = [await lab.caller(name, Role.RESEARCHER, "vision") for name in ("one", "two")]
    await noisy.get("jobs")
    assert "keeps the API reading" in await noisy.refusal(429, "GET", "jobs")
    await noisy.submit()
    assert len(await quiet.get("jobs")) == 1


@pytest.mark.parametrize("kind", [Client, AsyncClient])
async def test_a_client_waits_its_turn_even_with_a_call_that_is_never_repeated(
    lab, monkeypatch, kind
):
    secret = lab.admin.secret
    monkeypatch.setattr(lab.backend, "throttle", refusing := RefusingOnce())
    if kind is Client:
        await asyncio.to_thread(Client(lab.url, secret).create_token, "new", role="auditor")
    else:
        async with AsyncClient(lab.url, secret) as client:
            await client.create_token("new", role="auditor")
    assert refusing.asked == 2
    assert [token["user"] for token in await lab.admin.get("tokens")].count("new") == 1
