"""The limits on each caller's rate, open requests and stored bytes."""

import asyncio
import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
from sqlalchemy import select

from tenure import AsyncClient, Client
from tenure.projections.sql import tables
from tenure.projections.sql.store import shells, tokens
from tenure.schemas.http.exec import ArchivePiece
from tenure.schemas.http.people import Role
from tenure.schemas.http.protocol import MAX_BODY_BYTES
from tenure.schemas.limits import MAX_ARRAY_TASKS
from tenure.services.api import limits, transport
from tenure.services.api.errors import Throttled
from tests.support.api import submission
from tests.support.waiting import PATIENCE_SECONDS, until


class RefusingOnce:
    asked = 0

    def admit(self, *_):
        self.asked += 1
        if self.asked == 1:
            raise Throttled("wait", retry_after=1)


def allow(monkeypatch, **values):
    for name, limit in values.items():
        monkeypatch.setattr(limits, name.upper(), limit)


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


async def test_each_host_of_one_token_has_its_own_rate(lab, monkeypatch):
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
    monkeypatch.setattr(lab.backend, "rate_limiter", refusing := RefusingOnce())
    if kind is Client:
        await asyncio.to_thread(Client(lab.url, secret).create_token, "new", role="auditor")
    else:
        async with AsyncClient(lab.url, secret) as client:
            await client.create_token("new", role="auditor")
    assert refusing.asked == 2
    assert [token["user"] for token in await lab.admin.get("tokens")].count("new") == 1


def open_request(caller, line, headers=""):
    """A connection on which a request's headers have been sent, and no more."""
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    link.connect(("127.0.0.1", urlsplit(caller.url).port))
    link.sendall(
        f"{line} HTTP/1.1\r\nAuthorization: Bearer {caller.secret}\r\n{headers}\r\n".encode()
    )
    return link


async def until_status(status, caller, method, path, body=None):
    async def answered():
        found, answer = await caller.send(method, f"/v1/{path}", body)
        return found == status and (answer or True)

    return await until(answered, f"status {status}")


async def test_a_persons_long_polls_are_limited_over_all_their_tokens(lab, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPEN_REQUESTS", 3)
    one, same, other = [await lab.caller(name, Role.RESEARCHER, "vision") for name in "aab"]
    await one.submit(hold=True)
    with ExitStack() as polls:
        for _ in range(3):
            polls.enter_context(open_request(one, "GET /v1/jobs/1?wait=30"))
        assert "3 requests open" in (await until_status(429, same, "GET", "hosts"))["error"]
        await other.get("hosts")
        await same.post("jobs/1/cancel")
        await until_status(200, same, "GET", "hosts")


@pytest.mark.parametrize(
    "size", [f"Content-Length: {MAX_BODY_BYTES}", "Transfer-Encoding: chunked"]
)
async def test_unfinished_uploads_are_limited(lab, size):
    caller = await lab.caller("a", Role.RESEARCHER, "vision")
    with ExitStack() as uploads:
        for _ in range(limits.MAX_HELD_BYTES // MAX_BODY_BYTES):
            uploads.enter_context(open_request(caller, "POST /v1/jobs", f"{size}\r\n"))
        refusal = await until_status(429, caller, "POST", "jobs/dry-run", submission())
        assert "134,217,728" in refusal["error"]
        await lab.admin.submit(budget="vision")
    await until_status(200, caller, "POST", "jobs/dry-run", submission())


async def test_responses_that_nobody_reads_are_limited(lab, monkeypatch):
    await lab.admin.post("jobs/batch", [submission(command=["x" * 100_000], hold=True)] * 5)
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 1_000_000)
    lab.server._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    caller = await lab.caller("a", Role.AUDITOR)
    with open_request(caller, "GET /v1/journal"):
        assert "requests hold" in (await until_status(429, caller, "GET", "hosts"))["error"]
    await until_status(200, caller, "GET", "hosts")


@pytest.mark.parametrize(
    ("sent", "answer"),
    [(b"", b""), (b"GET /he", b""), (b"GET /" + b"a" * 131_068, b"131,072")],
    ids=["silent", "unfinished", "endless"],
)
async def test_headers_must_be_short_and_arrive_in_time(lab, monkeypatch, sent, answer):
    if not answer:
        monkeypatch.setattr(transport, "HEADER_TIMEOUT_SECONDS", 0.01)
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(lab.url).port)
    writer.write(sent)
    with suppress(ConnectionResetError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            assert answer in await reader.read()
    writer.close()


@pytest.mark.parametrize("field", ["command", "environment", "refused"])
async def test_the_bytes_that_a_person_stores_are_limited(lab, monkeypatch, field):
    monkeypatch.setattr(limits, "BYTES_PER_DAY", 1)
    monkeypatch.setattr(limits, "BYTES_IN_A_BURST", 250_000)
    one, same, other = [await lab.caller(name, Role.RESEARCHER, "vision") for name in "aab"]
    await one.submit()

    def large(number):
        text = str(number) * 100_000
        return {
            "command": submission(command=[text]),
            "environment": submission(environment={"A": text}),
            "refused": submission(command=[text], min_runtime=10**6),
        }[field]

    statuses = [(await one.send("POST", "/v1/jobs", large(number)))[0] for number in range(4)]
    assert statuses[0] == (400 if field == "refused" else 200) and statuses[-1] == 429
    assert "250,000" in await same.refusal(429, "POST", "jobs", submission())
    await one.post("jobs/1/cancel")
    await other.submit()


async def test_an_agent_that_floods_the_log_is_stopped_and_its_heartbeats_are_not(lab, monkeypatch):
    monkeypatch.setattr(limits, "BYTES_PER_DAY", 1)
    monkeypatch.setattr(limits, "BYTES_IN_A_BURST", 1000)
    agent = await lab.caller("h-1", Role.AGENT)
    report = [{"type": "gpus_busy", "host": "h-1", "gpus": []}]
    sample = {"type": "usage_sampled", "host": "h-1", "series": "s", "number": 1, "runs": []}
    for route, body in (("reports", report), ("usage", sample)):
        sent = [(await agent.send("POST", f"/v1/agent/h-1/{route}", body))[0] for _ in range(5)]
        assert (sent[0], sent[-1]) == (204, 429)
    await agent.post("agent/h-1/heartbeat")


async def test_a_shell_past_the_limit_is_refused_before_it_starts(lab, monkeypatch):
    monkeypatch.setattr(shells, "MAX_SHELLS", 2)
    caller = await lab.caller("a", Role.RESEARCHER, "vision")
    await lab.backend.shells.add_piece("a", "half-saved", ArchivePiece("a", 0, b"half"), 0)
    await caller.submit(shell="live")
    assert "limit is 2" in await caller.refusal(400, "POST", "jobs", submission(shell="third"))
    await caller.ok("DELETE", "shells/half-saved")
    await caller.submit(shell="third")


async def test_a_token_keeps_only_its_latest_sessions_and_links(either_lab, monkeypatch):
    monkeypatch.setattr(tokens, "MAX_SESSIONS_PER_TOKEN", 3)
    lab = either_lab
    other = await (await lab.caller("a", Role.RESEARCHER, "vision")).post("links")
    links = [await lab.admin.post("links") for _ in range(5)]
    assert len(await lab.database.read(select(tables.sessions))) == 3 + 1
    for link in (other, links[-1]):
        assert (await lab.backend.sessions.redeem_link(link["code"])).user == link["user"]
