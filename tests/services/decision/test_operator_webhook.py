"""Calls for a person, from a real decision service to a webhook on loopback."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tenure.projections.replica import Replica
from tenure.schemas.config.cluster import Config
from tenure.schemas.config.health import Health
from tenure.schemas.decisions import CallPerson, EndCall
from tenure.schemas.events import CallEnded, ConfigChanged, HostChecked, HostJoined
from tenure.schemas.hosts import Condition, HostSpec
from tenure.schemas.limits import MAX_EVENTS_PER_STEP
from tenure.services.decision import webhooks
from tenure.services.decision.service import DecisionService
from tenure.streams.events import send
from tenure.streams.topics import Topic
from tests.support.api import stop
from tests.support.servers import free_ports
from tests.support.waiting import until

SECRET = "hush-hush"


class Hook:
    """Answers with `statuses` in turn, and then with 200. A status of None never answers."""

    def __init__(self):
        self.statuses, self.posts, self.keys = [], [], []

    async def handle(self, request):
        self.posts.append(await request.json())
        self.keys.append(request.headers["Idempotency-Key"])
        status = self.statuses.pop(0) if self.statuses else 200
        if status is None:
            await asyncio.Future()
        return web.Response(status=status, headers={"Location": self.url})


@pytest.fixture
async def hook(stack, monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(webhooks, "TRIES", 4)
    hook = Hook()
    server = await stack.enter_async_context(RawTestServer(hook.handle))
    hook.url = str(server.make_url(f"/{SECRET}"))
    return hook


async def made(log, kind):
    replica, decisions = Replica(log.id), []
    async for records in log.read(Topic.JOURNAL):
        steps = filter(None, map(replica.fold, records))
        decisions += [each for step in steps for each in step.decisions() if isinstance(each, kind)]
    return decisions


async def configure(log, webhook):
    await send(log, [ConfigChanged(Config(health=Health(webhook=webhook)), "admin")])
    await until(lambda: is_configured(log, webhook))


async def is_configured(log, webhook):
    replica = Replica(log.id)
    await replica.catch_up(log)
    return replica.cluster.config.health.webhook == webhook


async def break_host(log, name):
    """With no repairs listed, a sick host is broken at once."""
    sick = HostChecked(name, Condition.DEGRADED, 0, "fans")
    await send(log, [HostJoined(HostSpec(name, 8, 4)), sick])


async def outcome(log, number=1):
    async def reasons():
        return [end.reason for end in await made(log, EndCall) if end.number == number]

    return (await until(reasons, f"call {number} to end"))[0]


async def test_each_call_is_posted_once_and_not_again_after_a_restart(log, start, hook):
    service = start(DecisionService(log).run())
    await configure(log, hook.url)
    await break_host(log, "h-1")
    assert await outcome(log) == "the webhook took it"
    await stop(service)
    start(DecisionService(log).run())
    await break_host(log, "h-2")
    await outcome(log, 2)
    assert [(post["number"], post["host"], post["job"]) for post in hook.posts] == [
        (1, "h-1", None),
        (2, "h-2", None),
    ]
    assert "h-1 is broken" in hook.posts[0]["text"] and len(set(hook.keys)) == 2


@pytest.mark.parametrize(("was_taken", "posts"), [(False, 2), (True, 1)])
async def test_a_new_leader_repeats_a_call_only_if_its_outcome_is_not_in_the_log(
    log, start, hook, was_taken, posts
):
    hook.statuses = [None]
    service = start(DecisionService(log).run())
    await configure(log, hook.url)
    await break_host(log, "h-1")
    await until(lambda: hook.posts)
    await stop(service)
    backlog = [CallEnded(99)] * MAX_EVENTS_PER_STEP  # The first step does not get past it.
    await send(log, [*backlog, *[CallEnded(1)] * was_taken])
    start(DecisionService(log).run())
    await break_host(log, "h-2")
    await outcome(log), await outcome(log, 2)
    assert hook.keys.count(hook.keys[0]) == posts


async def test_a_call_is_tried_again_and_follows_no_redirect(log, start, hook):
    hook.statuses = [500, 302, 429]
    start(DecisionService(log).run())
    await configure(log, hook.url)
    await break_host(log, "h-1")
    assert await outcome(log) == "the webhook took it"
    assert len(hook.posts) == 4 and len(set(hook.keys)) == 1


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("{url}", "status 404"),
        ("http://127.0.0.1:{closed}/{secret}", "Connection refused"),
        ("http://127.0.0.1:{secret}/", "no valid URL"),
        ("https{rest}", "TLS"),
    ],
)
async def test_it_gives_up_in_the_end_and_never_quotes_the_address(
    log, start, hook, caplog, address, cause
):
    hook.statuses = [404] * 9
    parts = {"url": hook.url, "rest": hook.url[4:], "closed": free_ports(1), "secret": SECRET}
    start(DecisionService(log).run())
    await configure(log, address.format(**parts))
    await break_host(log, "h-1")
    reason = await outcome(log)
    assert reason.startswith("given up") and cause in reason and "h-1 is broken" in caplog.text
    said = [each.getMessage() for each in caplog.records if each.name.startswith("tenure")]
    assert not any(word in str([reason, said]) for word in (SECRET, "127.0.0.1"))


async def test_a_call_ends_when_the_webhook_is_taken_away(log, start, hook, monkeypatch):
    monkeypatch.setattr(webhooks, "TRIES", 10_000)
    hook.statuses = [503] * 10_000
    start(DecisionService(log).run())
    await configure(log, hook.url)
    await break_host(log, "h-1")
    await until(lambda: made(log, CallPerson))
    await configure(log, None)
    assert "no webhook any more" in await outcome(log)
