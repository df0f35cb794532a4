"""Join tokens and rotation, with the agent's real link, which is cut off at the worst moments."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tenure.schemas.errors import Unavailable
from tenure.schemas.events import HostSilent
from tenure.schemas.http.credentials import redacted
from tenure.services.agent.links import api_link
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.host_token import HostToken
from tenure.services.agent.links.link import Rejected
from tenure.services.agent.links.log_link import LogLink
from tests.support.api import Caller, stop
from tests.support.waiting import until


class Killed(Exception):
    pass


class KilledLink(ApiLink):
    """It ends at its claim: before it is sent, or between the grant and its saving."""

    is_granted = True

    async def _send(self, method, route, *rest):
        is_claim = route.endswith("/token")
        reply = (
            await super()._send(method, route, *rest) if self.is_granted or not is_claim else b""
        )
        if is_claim:
            raise Killed
        return reply


@pytest.fixture
async def join_token(lab):
    return await lab.admin.post("tokens", {"user": "new-hosts", "role": "join"})


@pytest.fixture
def agent(lab, join_token, tmp_path):
    @asynccontextmanager
    async def start(host="new", machine="first", kind=ApiLink):
        (folder := tmp_path / machine).mkdir(exist_ok=True)
        (file := folder / "given").write_text(join_token["secret"])
        link = kind(lab.url, HostToken(join_token["secret"], host, folder, file))
        try:
            yield link
        finally:
            await link.close()

    return start


async def tokens_of(lab, host):
    return [each["id"] for each in await lab.admin.get("tokens") if each["user"] == host]


async def heartbeat(starting, host="new"):
    async with starting as link:
        await link.heartbeat(host)


async def test_a_join_token_expires_and_is_kept_out_of_text(lab, join_token):
    assert join_token["expires"] - join_token["created"] == pytest.approx(86400, abs=60)
    assert redacted(join_token["secret"].encode()) == b"[withheld]"
    caller = Caller(lab.session, lab.url, join_token["secret"])
    await caller.refusal(400, "POST", "agent/new/token", {"digest": "no hash"})


@pytest.mark.parametrize("is_granted", [False, True])
async def test_an_agent_that_is_killed_at_its_claim_gets_one_token(lab, agent, is_granted):
    async def killed():
        async with agent(kind=KilledLink) as link:
            link.is_granted = is_granted
            with pytest.raises(Killed):
                await link.heartbeat("new")

    await killed()
    await heartbeat(agent())
    (first,) = await tokens_of(lab, "new")

    await lab.admin.post("hosts/new/rotate-token")
    await killed()
    await heartbeat(agent())
    assert await tokens_of(lab, "new") == [first + 1]


async def test_of_machines_that_claim_one_name_together_one_gets_it(either_lab):
    token = await either_lab.admin.post("tokens", {"user": "new-hosts", "role": "join"})
    caller = Caller(either_lab.session, either_lab.url, token["secret"])
    claims = (caller.send("POST", "/v1/agent/new/token", {"digest": c * 64}) for c in "abcd")
    assert sorted(status for status, _ in await asyncio.gather(*claims)) == [204, 409, 409, 409]


async def test_no_name_is_taken_from_a_host_or_from_a_token(lab, agent):
    with pytest.raises(Rejected, match="h-1 has joined before"):  # It has no token of its own.
        await heartbeat(agent("h-1"), "h-1")
    token = await lab.admin.post("tokens", {"user": "new", "role": "agent"})
    with pytest.raises(Rejected, match=f"tenure token revoke {token['id']}"):
        await heartbeat(agent())
    assert "--token-file" in await lab.admin.refusal(409, "POST", "hosts/new/rotate-token")


async def test_removing_a_host_frees_its_name_and_its_old_agent_stays_out(lab, agent):
    async with agent() as old:
        await old.heartbeat("new")
        await lab.admin.join("new")
        await lab.backend.writer.send(HostSilent("new"))
        with pytest.raises(Rejected, match="hosts remove new"):
            await heartbeat(agent(machine="reinstalled"))
        await lab.admin.post("hosts/new/remove")
        with pytest.raises(Unavailable, match="that new got by joining"):
            await old.heartbeat("new")
    assert await tokens_of(lab, "new") == []
    await heartbeat(agent(machine="reinstalled"))


async def test_a_wrong_token_in_the_file_is_named_and_not_used(lab, agent, tmp_path, caplog):
    other = await lab.admin.post("tokens", {"user": "other", "role": "agent"})
    async with agent() as link:
        await link.heartbeat("new")
        watching = asyncio.create_task(link.watch_credentials())
        (tmp_path / "first/given").write_text(other["secret"])
        await until(lambda: "is other's (agent), so it is not used" in caplog.text)
        await link.heartbeat("new")
        await stop(watching)


async def test_an_agent_on_kafka_attracts_no_jobs_while_its_token_is_revoked(
    lab, agent, tmp_path, monkeypatch
):
    monkeypatch.setattr(api_link, "CHECK_SECONDS", 0)
    monkeypatch.setattr(api_link, "LONGEST_PAUSE_SECONDS", 0.05)
    async with agent() as api:
        link = LogLink(lab.backend.follower.log, api)
        await link.fresh_assignment("new")
        watching = asyncio.create_task(api.watch_refusals("new"))
        (token,) = await tokens_of(lab, "new")
        await lab.backend.revoke([token], "admin")
        await until(lambda: api.refusal)
        with pytest.raises(Unavailable, match="was revoked"):
            await link.heartbeat("new")

        token = await lab.admin.post("tokens", {"user": "new", "role": "agent"})
        (tmp_path / "first/given").write_text(token["secret"])
        await until(lambda: not api.refusal)
        await link.heartbeat("new")
        await stop(watching)

    await lab.backend.revoke([token["id"]], "admin")
    with_no_file = ApiLink(lab.url, token["secret"])
    with pytest.raises(Rejected, match="Start it with a new one"):
        await with_no_file.watch_refusals("new")
    await with_no_file.close()
