import pytest
from msgspec.structs import replace
from sqlalchemy import update

from tenure.projections.sql.tables import identities
from tenure.schemas.config.sign_in import SignInSettings
from tenure.schemas.events import ConfigChanged
from tests.support.api import CONFIG, Caller
from tests.support.oidc import Provider, code_for, provider_process

GROUPS = {
    "vision": {"member_groups": ("cv",)},
    "language/eval": {"member_groups": ("nlp",)},
    "language": {"manager_groups": ("nlp-leads",)},
}


class Site:
    """A lab whose people sign in. `ada` is in the group cv."""

    def __init__(self, lab, provider):
        self.lab, self.provider = lab, provider
        self.stranger = Caller(lab.session, lab.url, None)
        self.set_user("ada", "cv")

    async def configure(self, **changes):
        roles = {"admin_groups": ("root",), "operator_groups": ("on-call",)}
        settings = SignInSettings(self.provider.issuer, "tenure", self.lab.url, **roles)
        budgets = tuple(replace(each, **GROUPS.get(each.name, {})) for each in CONFIG.budgets)
        config = replace(CONFIG, budgets=budgets, sign_in=replace(settings, **changes))
        await self.lab.backend.writer.send(ConfigChanged(config, "admin"))

    def set_user(self, subject, *groups, **claims):
        self.provider.set_user(
            subject, **{"preferred_username": subject, "groups": groups} | claims
        )

    async def begin(self, subject="ada"):
        """The body with which to finish."""
        start = await self.stranger.post("sign-in/begin")
        return {"code": code_for(start["url"], subject), "verifier": start["verifier"]}

    async def sign_in(self, subject="ada", **fields):
        token = await self.stranger.post("sign-in/finish", await self.begin(subject) | fields)
        return Caller(self.lab.session, self.lab.url, token["secret"])

    async def refusal(self, status, subject="ada", **fields):
        body = await self.begin(subject) | fields
        return await self.stranger.refusal(status, "POST", "sign-in/finish", body)

    async def pass_time(self, millis):
        """Make it as if everyone had last been confirmed that much earlier."""
        earlier = {name: identities.c[name] - millis for name in ("next_check", "vouched_until")}
        async with self.lab.database.write("identities") as transaction:
            await transaction.execute(update(identities).values(earlier))
        self.lab.backend.authenticator.forget_all()

    async def check(self):
        await self.pass_time(self.lab.backend.cluster.config.sign_in.check_every)
        await self.lab.server.directory.check_due()
        self.lab.backend.authenticator.forget_all()


@pytest.fixture(scope="session")
def provider_address(tmp_path_factory):
    with provider_process(tmp_path_factory.mktemp("provider") / "log") as address:
        yield address


@pytest.fixture
def provider(provider_address, monkeypatch):
    monkeypatch.setenv("TENURE_OIDC_CLIENT_SECRET", "hush")
    monkeypatch.setattr("tenure.services.api.sign_in.directory.POLL_SECONDS", 3600)
    with Provider(provider_address) as provider:
        yield provider


@pytest.fixture
async def site(keyed_lab, provider):
    await (site := Site(keyed_lab, provider)).configure()
    return site


@pytest.fixture
async def either_site(either_keyed_lab, provider):
    await (site := Site(either_keyed_lab, provider)).configure()
    return site
