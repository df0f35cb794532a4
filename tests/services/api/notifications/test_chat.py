"""Messages to a chat, and which URLs the API will call. Every server here is on loopback."""

import pytest

from tenure.schemas.config.notifications import NotificationSettings, notification_faults
from tenure.services.api.notifications import routes
from tenure.services.api.notifications.channels import is_understood
from tests.support.inboxes import chat_server
from tests.support.waiting import until

MATTERMOST_LIMIT = 4000


async def test_a_failure_is_posted_within_the_chats_limit(keyed_lab, configure, chat):
    admin = keyed_lab.admin
    await configure(keyed_lab, chat_urls=(f"mmost://{chat.address}/",))
    view = await admin.post("notifications", {"chat": f"mmost://{chat.address}/hush"})
    assert view["has_chat"] and "hush" not in str(view)
    await admin.submit(budget="vision", name="@channel")
    await admin.upload(1, (b"x" * 300 + b"\n") * 30 + b"the cause\n")
    await admin.end_run(1, code=1)

    ((path, body),) = await until(lambda: chat.posts)
    assert path == "/hooks/hush" and len(body["text"]) <= MATTERMOST_LIMIT
    assert body["text"].startswith("[tenure] job 1 (@") and body["text"].endswith("the cause")
    assert "@channel" not in body["text"]


async def test_a_url_cannot_name_another_server_or_a_file(keyed_lab, configure, chat, tmp_path):
    admin, allowed = keyed_lab.admin, f"json://{chat.address}/hooks/"
    (file := tmp_path / "private").write_text("{}")
    await configure(keyed_lab, chat_urls=(allowed,))
    with chat_server() as other:
        for url in [
            f"json://{other.address}/hooks/a",
            f"json://{chat.address}@{other.address}/hooks/a",
            f"{allowed}a json://{other.address}/",
            f"{allowed}a,json://{other.address}/",
            f"{allowed}a\njson://{other.address}/",
            f"{allowed}../admin",
            f"{allowed}%2e%2e/admin",
            f"{allowed}a?redirect=yes",
            f"{allowed}a?template={file}",
            f"file://{file}",
        ]:
            error = await admin.refusal(400, "POST", "notifications", {"chat": url})
            assert "not of a chat that this cluster posts to" in error and url not in error

        await admin.post("notifications", {"chat": f"{allowed}hush"})
        chat.redirect_to = f"http://{other.address}/"
        (delivery,) = await admin.post("notifications/test")
        assert "status 307" in delivery["fault"] and "hush" not in delivery["fault"]
        assert (len(chat.posts), other.posts) == (1, [])

    await configure(keyed_lab)  # A URL that is no longer allowed is no longer called.
    (delivery,) = await admin.post("notifications/test")
    assert "not of a chat" in delivery["fault"] and len(chat.posts) == 1


async def test_tests_are_limited(keyed_lab, configure, chat, monkeypatch):
    monkeypatch.setattr(routes, "TESTS_PER_HOUR", 1)
    await configure(keyed_lab, chat_urls=(f"json://{chat.address}/",))
    await keyed_lab.admin.post("notifications", {"chat": f"json://{chat.address}/a"})
    await keyed_lab.admin.post("notifications/test")
    assert "tests an hour" in await keyed_lab.admin.refusal(429, "POST", "notifications/test")
    assert len(chat.posts) == 1


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.slack.com/services/T0/B0/x0",
        "https://discord.com/api/webhooks/1/x-0",
        "https://chat.googleapis.com/v1/spaces/x/messages?key=k&token=t%3D",
        "tgram://1:x-0/-1",
        "https://ntfy.sh/x-0",
    ],
)
async def test_a_public_chats_url_is_allowed_only_as_it_is(url):
    """These are only parsed, and nothing is sent."""
    site = NotificationSettings()
    assert site.find_chat_fault(url) is None and await is_understood(url)
    assert all(site.find_chat_fault(url + more) for more in ("?a=b", "&a=b", "@a", " a", "\n"))
    assert NotificationSettings(public_chats=False).find_chat_fault(url)


@pytest.mark.parametrize("prefix", ["json://", "json://chat.example.org", "json://a.org/b?c=/"])
def test_an_operators_prefix_must_fix_the_whole_host(prefix):
    assert "last slash" in next(notification_faults(NotificationSettings(chat_urls=(prefix,))))
