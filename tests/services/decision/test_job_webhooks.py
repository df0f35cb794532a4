"""Jobs' own webhooks, from a real decision service to servers on loopback."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tenure.schemas.config.cluster import Config, JobSettings
from tenure.schemas.config.health import Health
from tenure.schemas.decisions import AddHost, EndCall, Finish
from tenure.schemas.events import (
    ConfigChanged,
    HostJoined,
    JobSubmitted,
    RunExited,
)
from tenure.schemas.hosts import HostSpec
from tenure.schemas.jobs import Array, Command, Ending, JobRequest, Span
from tenure.services.decision import webhooks
from tenure.services.decision.service import DecisionService
from tenure.streams.events import send
from tests.docs.manual import PAGES, quoted
from tests.services.decision.test_operator_webhook import break_host, is_configured, made
from tests.support.waiting import until


class Hooks:
    """/silent never answers, /broken always fails, and /flaky fails at first."""

    def __init__(self):
        self.taken, self.failures = [], 0

    async def handle(self, request):
        if request.path == "/silent":
            await asyncio.Future()
        if request.path == "/broken" or (request.path == "/flaky" and self.failures < 2):
            self.failures += 1
            return web.Response(status=503)
        self.taken.append((request.path, await request.json()))
        return web.Response()

    def submission(self, path, **terms):
        command = Command(("train",), "/", webhook=self.url + path)
        return JobSubmitted(JobRequest("ada", command, gpus=1, **terms))


@pytest.fixture
async def hooks(log, start, stack, monkeypatch):
    monkeypatch.setattr(webhooks, "FIRST_PAUSE_SECONDS", 0.01)
    hooks = Hooks()
    hooks.url = str((await stack.enter_async_context(RawTestServer(hooks.handle))).make_url("/"))
    config = Config(
        health=Health(webhook=f"{hooks.url}people"), jobs=JobSettings(webhooks=(hooks.url,))
    )
    start(DecisionService(log).run())
    await send(log, [ConfigChanged(config, "admin")])
    await send(log, [HostJoined(HostSpec("h-1", 64, 128))])
    await until(lambda: is_configured(log, config.health.webhook))
    await until(lambda: made(log, AddHost))
    return hooks


async def test_a_jobs_news_comes_in_order_though_the_first_post_fails(log, hooks):
    await send(log, [hooks.submission("flaky", name="sweep")])
    await until(lambda: hooks.failures)
    await send(log, [RunExited(1, 1, "h-1", Ending.EXITED, 3)])
    await until(lambda: len(hooks.taken) == 2)
    assert [
        (path, p["news"], p["state"], p["exit_code"], p["name"]) for path, p in hooks.taken
    ] == [
        ("/flaky", "started", None, None, "sweep"),
        ("/flaky", "ended", "failed", 3, "sweep"),
    ]
    documented = PAGES["integrators.md"].section("Webhooks")
    assert set(hooks.taken[0][1]) <= set(quoted(documented))
    assert {"text", "number", "job", "array", "array_index", "run"} <= set(hooks.taken[0][1])


async def test_a_silent_address_holds_up_neither_other_jobs_nor_a_call_for_a_person(log, hooks):
    await send(
        log, [hooks.submission("silent", array=Array((Span(0, 49),))), hooks.submission("ok")]
    )
    await until(lambda: hooks.taken)
    await break_host(log, "h-2")
    await until(lambda: len(hooks.taken) == 2)
    assert [path for path, _ in hooks.taken] == ["/ok", "/people"]
    assert len(await made(log, EndCall)) <= 2


async def test_an_address_that_was_given_up_on_gets_one_try_for_what_waits(log, hooks, monkeypatch):
    monkeypatch.setattr(webhooks, "TRIES_FOR_A_JOB", 10_000)
    await send(log, [hooks.submission("broken")])
    await until(lambda: hooks.failures)
    await send(log, [RunExited(1, 1, "h-1", Ending.EXITED, 0)])
    await until(lambda: made(log, Finish))
    monkeypatch.setattr(webhooks, "TRIES_FOR_A_JOB", 2)

    async def both_ended():
        ends = await made(log, EndCall)
        return len(ends) == 2 and ends

    first, second = (end.reason for end in await until(both_ended))
    assert "status 503" in first and "1 attempt." in second and "127.0.0.1" not in first + second
