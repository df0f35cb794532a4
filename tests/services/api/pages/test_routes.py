"""The dashboard's routes, as HTTP. tests/services/web has them in a browser."""

import base64
import re

import pytest
from msgspec.structs import replace

from tenure.schemas.config.pools import PoolConfig, Tier
from tenure.schemas.events import ConfigChanged
from tenure.schemas.hosts import HostSpec
from tenure.schemas.http.people import Role
from tenure.services.api.auth import credentials
from tenure.services.api.pages import routes
from tests.support.api import CONFIG, Caller
from tests.support.waiting import until

QUERIES = {
    "/pages/job": "?id=1",
    "/pages/host": "?name=h-1",
    "/pages/budget": "?name=vision",
    "/pages/budget-use": "?name=vision",
}


async def fetch(caller, path, **headers):
    token = {"Authorization": f"Bearer {caller.secret}"} if caller.secret else {}
    async with caller.session.get(caller.url + path, headers=token | headers) as response:
        return response, await response.text()


def stranger(lab):
    return Caller(lab.session, lab.url, None)


async def try_to_sign_in(lab, secret):
    """The status, and the headers that carry the session if there is one."""
    browser = stranger(lab)
    status, body = await browser.send("POST", "/session", {"secret": secret}, {"tenure-proof": ""})
    cookie = browser.headers.get("set-cookie", "").partition(";")[0]
    return status, {"cookie": cookie, "tenure-proof": body.get("proof", "")}


async def user_of(lab, session):
    return (await stranger(lab).send("GET", "/v1/tokens/self", headers=session))[1].get("user")


async def test_every_page_with_every_role(lab):
    await lab.admin.submit(budget="vision")
    callers = {role: await lab.caller(f"some-{role}", role) for role in Role}
    callers[None] = stranger(lab)
    paths = [route.path for route in routes.router.routes]
    refused = {None: 401, Role.AGENT: 403, Role.JOIN: 403}
    assert len(paths) > 10
    for path in paths:
        for role, caller in callers.items():
            response, text = await fetch(caller, path + QUERIES.get(path, ""))
            allowed = 204 if path == "/pages/next-step" else 200
            assert response.status == refused.get(role, allowed), text
            may_read = path == "/pages/job" and role in (Role.ADMIN, Role.AUDITOR)
            assert ("--secret" in text) == may_read


async def test_the_frame_is_public_and_its_files_are_compressed_and_cached(lab):
    for caller in (lab.admin, stranger(lab)):
        response, frame = await fetch(caller, "/")
        assert (response.status, response.content_type) == (200, "text/html")
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    folder = re.search(r"static/\w+", frame)[0]
    for name in ("dashboard.js", "frame.css", "plotly.min.js"):
        response, _ = await fetch(stranger(lab), f"/{folder}/{name}")
        assert response.headers["content-encoding"] == "gzip"
        assert response.headers.getall("cache-control") == ["public, max-age=31536000, immutable"]
    assert (await fetch(stranger(lab), f"/{folder}/assets.py"))[0].status == 404


async def test_a_session_holds_at_any_api_and_ends_with_its_token(either_lab):
    lab = either_lab
    made = await lab.admin.post("tokens", {"user": "vision0", "budgets": ["vision"]})
    link = await lab.admin.post("links", user="vision0")
    await Caller(lab.session, lab.url, link["code"]).refusal(401, "GET", "jobs")
    _, session = await try_to_sign_in(lab, link["code"])
    assert (await try_to_sign_in(lab, link["code"]))[0] == 401
    elsewhere = await lab.admin_of_new_api()
    assert await user_of(lab, session) == await user_of(elsewhere, session) == "vision0"
    assert (await stranger(lab).send("POST", "/v1/links", headers=session))[0] == 403

    await lab.admin.ok("DELETE", f"tokens/{made['id']}")
    assert await user_of(lab, session) is None


async def test_links_and_sessions_expire(lab, monkeypatch):
    monkeypatch.setattr(credentials, "LINK_LIFETIME", 0)
    monkeypatch.setattr(credentials, "SESSION_LIFETIME", 0)
    assert (await try_to_sign_in(lab, (await lab.admin.post("links"))["code"]))[0] == 401
    status, session = await try_to_sign_in(lab, lab.admin.secret)
    assert (status, await user_of(lab, session)) == (200, None)


async def test_who_may_not_sign_in(lab):
    agent, auditor = await lab.caller("h-1", Role.AGENT), await lab.caller("audit", Role.AUDITOR)
    await lab.admin.submit()
    of_a_run = await lab.backend.run_tokens.issue(1, 1)
    for secret, expected in {"": 401, "tenure_x": 401, agent.secret: 403, of_a_run: 403}.items():
        assert (await try_to_sign_in(lab, secret))[0] == expected
    await Caller(lab.session, lab.url, of_a_run).refusal(403, "POST", "links")
    assert "administrator" in await auditor.refusal(403, "POST", "links", user="admin")
    assert "has no token" in await lab.admin.refusal(404, "POST", "links", user="h-1")
    as_a_form = await stranger(lab).send("POST", "/session", {"secret": lab.admin.secret})
    assert as_a_form[0] == 403


async def test_the_queue_comes_in_pages_and_the_map_shows_shared_gpus(lab):
    await lab.admin.submit(gpus=0.5, budget="vision")
    await lab.admin.submit(array="1-120", hold=True, name="sweep")
    _, last = await fetch(lab.admin, "/pages/queue?text=SWEE&page=99")
    assert (last.count('<tr id="job-'), "Page 3 of 3" in last) == (20, True)
    _, running = await fetch(lab.admin, "/pages/queue?show=running&budget=vision")
    assert re.findall(r'<tr id="job-(\d+)', running) == ["1"]
    assert "shared: 50% in use" in (await fetch(lab.admin, "/pages/host?name=h-1"))[1]
    assert "120 queued" in (await fetch(lab.admin, "/pages/job?id=2"))[1]


async def test_the_map_has_hosts_in_order_under_their_pools_and_tiers(lab):
    cloud = PoolConfig("cloud", tiers=(Tier("spot", HostSpec("spot", 8, 8), max_hosts=4),))
    await lab.backend.writer.send(ConfigChanged(replace(CONFIG, pools=(cloud,)), "admin"))
    for host in ("h-10", "h-2"):
        await lab.admin.join(host)
    _, text = await fetch(lab.admin, "/pages/hosts")
    found = re.findall(r'(?:Pool |Tier |id="host-)([\w-]+)', text)
    assert found == ["cloud", "spot", "default", "h-1", "h-2", "h-10"]


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("hosts?at=1", "the journal begins later"),
        ("hosts?at=40000000000", "in the future"),
        ("hosts?at=nan", "not a Unix time"),
        ("job?id=7", "there is no job 7"),
        ("metrics?period=soon", "soon"),
        ("budgets?pool=none", "there is no pool"),
    ],
)
async def test_a_bad_address_is_explained(lab, query, complaint):
    response, text = await fetch(lab.admin, f"/pages/{query}")
    assert (response.status in (400, 404), complaint in text) == (True, True), text


async def test_an_array_s_utilization_is_that_of_all_its_tasks(lab):
    async def is_summed():
        return "50" in re.findall(r"(\d+)[.\d]*%", (await fetch(lab.admin, "/pages/job?id=1"))[1])

    await lab.admin.submit(array="5-6")
    runs = [{"job": id, "run": 1, "span": 1000, "loads": [n]} for id, n in ((1, 10), (2, 90))]
    await lab.admin.post(
        "agent/h-1/usage", {"host": "h-1", "series": "a", "number": 1, "runs": runs}
    )
    await until(is_summed)


async def test_a_failed_jobs_last_lines_are_text_and_private(lab):
    await lab.admin.submit(name="train")
    chunk = {"run": 1, "host": "h-1", "offset": 0, "data": base64.b64encode(b"<b>NaN").decode()}
    await lab.admin.post("agent/h-1/jobs/1/output", chunk)
    await lab.admin.end_run(1, code=7)
    await lab.admin.get("jobs/1", wait=30)
    assert "<code>&lt;b&gt;NaN</code>" in (await fetch(lab.admin, "/pages/job?id=train"))[1]
    _, page = await fetch(await lab.caller("bob", Role.RESEARCHER, "vision"), "/pages/job?id=1")
    assert "Run 1 failed" in page and "NaN" not in page
