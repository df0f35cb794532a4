import asyncio
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tenure.schemas.assignment import Assignment
from tenure.schemas.errors import BadInput
from tenure.services.agent.links.api_link import ApiLink
from tenure.services.agent.links.link import Rejected
from tests.support.api import stop
from tests.support.waiting import until


@asynccontextmanager
async def link_to(handler, scheme="http"):
    async with RawTestServer(handler) as server:
        link = ApiLink(f"{scheme}://127.0.0.1:{server.port}", "secret")
        try:
            yield link
        finally:
            await link.close()


@pytest.mark.parametrize("host", ["head.invalid", "192.0.2.1", "127.0.0.1.invalid"])
def test_plain_http_is_refused_off_loopback_before_any_connection(host):
    with pytest.raises(BadInput, match="plain HTTP"):
        ApiLink(f"http://{host}:8000", "secret")


async def test_an_outage_is_waited_out_and_told_once(caplog):
    assignment, asked, heard = Assignment("cluster", 7, None, (), 1000), [], []

    async def handler(request):
        asked.append(request.query.get("after"))
        if len(asked) == 2:
            return web.Response(status=502, text="<html>Bad Gateway</html>")
        if len(asked) == 3:
            return web.json_response({"error": "the log is down."}, status=503)
        if len(asked) == 5:
            await asyncio.Future()
        return web.Response(body=msgspec.json.encode(assignment))

    async with link_to(handler) as link:
        following = asyncio.create_task(link.follow({"h-1": heard.append}))
        await until(lambda: len(asked) == 5)
        await stop(following)
    assert (asked, heard) == ([None, "7", None, None, "7"], [assignment, assignment])
    assert (caplog.text.count("keeps trying"), caplog.text.count("answers again")) == (1, 1)


@pytest.mark.parametrize(
    ("status", "scheme", "says"),
    [(200, "http", "Tenure's API"), (302, "http", "status 302"), (200, "https", "--ca-file")],
)
async def test_a_server_that_is_not_the_api_is_named(status, scheme, says):
    async def handler(request):
        return web.Response(status=status, text="<html>", headers={"Location": "/login"})

    async with link_to(handler, scheme) as link:
        with pytest.raises(Rejected, match=says):
            await link.follow({"h-1": print})
