import pytest
from msgspec.structs import replace

from tenure.schemas.config.notifications import NotificationSettings
from tenure.schemas.events import ConfigChanged
from tenure.services.api.notifications import sender
from tests.support.api import CONFIG
from tests.support.inboxes import chat_server, mail_server


@pytest.fixture(autouse=True)
def quick_passes(monkeypatch):
    monkeypatch.setattr(sender, "PASS_SECONDS", 0.02)
    monkeypatch.setattr(sender, "FIRST_RETRY", 20)


@pytest.fixture
def box():
    with mail_server() as box:
        yield box


@pytest.fixture
def chat():
    with chat_server() as server:
        yield server


@pytest.fixture
def configure():
    """Gives a lab its [notifications]. No public chat is allowed, so nothing leaves loopback."""

    async def configure(lab, **settings):
        site = NotificationSettings(mail_from="tenure@head", public_chats=False, **settings)
        config = replace(CONFIG, notifications=site)
        await lab.backend.writer.send(ConfigChanged(config, "admin"))

    return configure
