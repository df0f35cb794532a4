"""The providers by themselves, with real commands and a real store of tokens."""

from contextlib import nullcontext
from functools import partial

import psutil
import pytest

from tenure.projections.sql.database import Database
from tenure.projections.sql.store.tokens import Tokens
from tenure.schemas.config.pools import Tier, TierHost
from tenure.schemas.errors import TenureError
from tenure.schemas.hosts import HostSpec
from tenure.services.agent.account_mode import AccountMode
from tenure.services.provider import local_agent
from tenure.services.provider.joining import ApiAddress
from tenure.services.provider.local import LocalAgentFolder, Posting
from tenure.services.provider.providers import Providers
from tests.support.servers import free_ports
from tests.support.waiting import until

API = ApiAddress("https://head.example/$(touch spliced)")


@pytest.fixture
async def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    database = await Database.open(str(tmp_path / "tenure.db"))
    yield database
    await database.close()


@pytest.fixture
def providers(tmp_path, store):
    return Providers(
        tmp_path / "local", partial(nullcontext, store), lambda: API, AccountMode.OWNERS
    )


def host(grow="true", shrink="true"):
    return TierHost("p-t-1", "p", Tier("t", HostSpec("t", 8, 64), 1, grow=grow, shrink=shrink))


async def test_a_host_is_grown_once_with_a_token_that_its_shrink_revokes(
    providers, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("TENURE_TOKEN", "the administrator's")
    monkeypatch.setenv("TENURE_DATABASE", "a password")
    tell = 'echo "$TENURE_HOST,$TENURE_POOL,$TENURE_TIER,$TENURE_DATABASE,$TENURE_TOKEN'
    spot = host(f'{tell},$TENURE_URL" >> grown', f'{tell}" > shrunk')
    for _ in range(2):
        await providers.grow(spot, 60)
    *names, token, url = (tmp_path / "grown").read_text().strip().split(",")
    assert (names, url) == (["p-t-1", "p", "t", ""], API.url)
    found = await Tokens(store).find(token)
    assert (found.user, found.role) == ("p-t-1", "agent")

    await providers.shrink(spot)
    assert (tmp_path / "shrunk").read_text() == "p-t-1,p,t,,\n"
    assert await Tokens(store).all() == [] and not (tmp_path / "spliced").exists()


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        (r"printf 'first\n\033[31mno stock\n' >&2; exit 4", "`grow` exited with code 4: no stock$"),
        ("no-such-cloud", "exited with code 127: .*no-such-cloud"),
        (" ", "its `grow` is empty"),
    ],
)
async def test_a_failure_is_named(providers, command, fault):
    with pytest.raises(TenureError, match=fault):
        await providers.grow(host(command), 60)


async def test_a_command_past_its_limit_is_killed_with_its_children(providers, tmp_path):
    with pytest.raises(TenureError, match="did not end within 2 s"):
        await providers.grow(host("sleep 1000 & echo $! > child; wait"), 2)
    child = int((tmp_path / "child").read_text())
    await until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


async def test_a_local_agent_ends_once_its_cluster_has_long_been_away(tmp_path, monkeypatch):
    monkeypatch.setattr(local_agent, "PROBE_SECONDS", 0.05)
    monkeypatch.setattr(local_agent, "MAX_OUTAGE_SECONDS", 0.2)
    folder, port = LocalAgentFolder(tmp_path / "h"), free_ports(1)
    folder.write(Posting(HostSpec("h", 8, 64), ApiAddress(f"http://127.0.0.1:{port}"), "token"))
    with pytest.raises(TenureError, match="nothing has listened"):
        await local_agent.serve(folder)
