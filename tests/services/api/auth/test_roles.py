"""Every route, with every role and with no token."""

import asyncio
import re

import aiohttp
import pytest
from litestar.routes import HTTPRoute

from tenure.schemas.http.exec import RUN_TOKEN
from tenure.schemas.http.people import Role
from tenure.services.api.app import build_app
from tenure.services.api.auth import authentication
from tenure.services.api.pages import routes
from tests.support.api import Caller, submission
from tests.support.waiting import until

# Job 1 is the owner's, in language/eval, and runs on h-1. So is job 2, which waits.
CALLERS = {
    "admin": ("root", Role.ADMIN),
    "manager": ("language-lead", Role.MANAGER, "language"),
    "other manager": ("vision-lead", Role.MANAGER, "vision"),
    "owner": ("eval0", Role.RESEARCHER, "language/eval"),
    "colleague": ("eval1", Role.RESEARCHER, "language/eval"),
    "operator": ("on-call", Role.OPERATOR),
    "auditor": ("audit", Role.AUDITOR),
    "agent": ("h-1", Role.AGENT),
    "other agent": ("h-2", Role.AGENT),
    "join token": ("new-hosts", Role.JOIN),
}
STRANGERS = {"no token": None, "unknown token": "tenure_unknown"}
PEOPLE = set(CALLERS) - {"agent", "other agent", "join token"}
ANYONE = {*CALLERS, *STRANGERS}
SUBMITTERS = PEOPLE - {"operator", "auditor"}
AGENTS = {"admin", "agent"}
MANAGERS = {"admin", "manager"}
LATER_CHANGE = {"verb": "set", "budget": "language/eval", "purpose": "tests", "start": 4e9}
EXIT = {"type": "run_exited", "job": 1, "run": 9, "host": "h-1", "ending": "exited"}
CHUNK = {"run": 1, "host": "h-1", "offset": 0, "data": "aGk="}

ROUTES = {
    "POST jobs": (SUBMITTERS, submission()),
    "POST jobs/batch": (SUBMITTERS, [submission()]),
    "POST jobs/dry-run": (SUBMITTERS, submission()),
    "GET jobs": (PEOPLE, None),
    "GET job-id?name=none": (PEOPLE, None),
    "GET jobs/1": (PEOPLE, None),
    "GET jobs/1/why": (PEOPLE, None),
    "GET jobs/1/failure": (PEOPLE, None),
    "GET jobs/1/endpoint": ({"admin", "owner"}, None),
    "GET jobs/1/output": ({"admin", "owner", "auditor"}, None),
    "DELETE jobs/1/output": ({"admin", "owner"}, None),
    "GET snapshots": (SUBMITTERS, None),
    "POST snapshots": (SUBMITTERS, {"entries": []}),
    "POST snapshots/pieces": (SUBMITTERS, ["aGk="]),
    "GET snapshots/stored": (SUBMITTERS, None),
    "POST snapshots/delete": (SUBMITTERS, []),
    "GET jobs/1/results": ({"admin", "owner", "auditor"}, None),
    "POST jobs/1/results/pieces": ({"admin", "owner", "auditor"}, []),
    "DELETE jobs/1/results": ({"admin", "owner"}, None),
    "GET agent/h-1/jobs/1/leaving": (AGENTS, None),
    "GET agent/h-1/jobs/1/files": (AGENTS, None),
    "POST agent/h-1/jobs/1/files/pieces": (AGENTS, []),
    "POST agent/h-1/jobs/1/commit": (AGENTS, "abc"),
    "POST agent/h-1/jobs/1/results": (AGENTS, {"run": 1}),
    "POST agent/h-1/jobs/1/results/pieces?run=1": (AGENTS, ["aGk="]),
    "GET output": (PEOPLE - {"operator"}, None),
    "POST jobs/2/release": ({"admin", "owner", "manager", "operator"}, None),
    "POST jobs/2/hold": ({"admin", "owner", "manager", "operator"}, None),
    "POST jobs/2/change": ({"admin", "owner"}, {"name": "new"}),
    "POST jobs/1/rerun": ({"owner"}, {}),
    "POST relay/jobs/2/enter": ({"owner"}, None),
    "GET jobs/2/workspace": ({"owner"}, None),
    "GET jobs/2/workspace/pieces?archive=a&number=0": ({"owner"}, None),
    "POST jobs/2/workspace/pieces": (set(), {"archive": "a", "number": 0, "data": ""}),
    "PUT jobs/2/workspace": (set(), {"archive": "a", "pieces": 0, "session": ""}),
    "GET shells": (SUBMITTERS, None),
    "DELETE shells/none": (SUBMITTERS, None),
    "POST secrets": (SUBMITTERS, {"name": "KEY", "value": "hush"}),
    "GET secrets": (SUBMITTERS, None),
    "DELETE secrets?name=KEY": (SUBMITTERS, None),
    "POST notifications": (SUBMITTERS, {}),
    "GET notifications": (SUBMITTERS, None),
    "POST notifications/test": (SUBMITTERS, None),
    "POST jobs/1/requeue": ({"admin", "owner", "manager"}, None),
    "POST jobs/1/cancel": ({"admin", "owner", "manager"}, None),
    "GET hosts": (PEOPLE, None),
    "POST hosts/h-1/drain": ({"admin", "operator"}, None),
    "POST hosts/h-1/maintenance?empty_by=4000000000": ({"admin", "operator"}, None),
    "POST hosts/h-1/undrain": ({"admin", "operator"}, None),
    "POST hosts/h-1/reclaim?notice=3600": ({"admin", "operator", "agent"}, None),
    "POST hosts/h-1/remove": ({"admin", "operator"}, None),
    "GET pools": (PEOPLE, None),
    "GET budgets": (PEOPLE, None),
    "POST budgets/seed": ({"admin"}, {"uses": []}),
    "GET set-up": (PEOPLE, None),
    "POST budgets/changes": (MANAGERS, LATER_CHANGE),
    "GET budgets/changes": (PEOPLE, None),
    "POST budgets/changes/1/call-off": (MANAGERS, None),
    "GET budgets/history": (PEOPLE, None),
    "GET config": ({"admin", "auditor"}, None),
    "POST config": ({"admin"}, {"config": "", "file": "", "version": 0}),
    "GET me": (PEOPLE, None),
    "GET people": (PEOPLE, None),
    "POST people": ({"admin"}, {"people": [{"name": "guest"}]}),
    "POST people/remove?name=guest": ({"admin"}, None),
    "GET starvation": (PEOPLE, None),
    "GET report": (PEOPLE, None),
    "GET usage": (PEOPLE, None),
    "GET decisions": (PEOPLE, None),
    "GET journal": ({"admin", "auditor"}, None),
    "POST tokens": ({"admin"}, {"user": "new", "budgets": ["vision"]}),
    "POST links": (PEOPLE, None),
    "GET tokens": (PEOPLE, None),
    "GET tokens/self": (set(CALLERS), None),
    "DELETE tokens/1": ({"admin"}, None),
    "POST agent/h-1/join": (AGENTS, {"name": "h-1", "gpus": 8, "cpus": 4}),
    "POST agent/h-1/token": ({*AGENTS, "join token"}, {"digest": "0" * 64}),
    "POST hosts/h-1/rotate-token": ({"admin"}, None),
    "GET agent/h-1/assignment": (AGENTS, None),
    "GET relay/agent/h-1/knocks": (AGENTS, None),
    "POST agent/h-1/heartbeat": (AGENTS, None),
    "GET agent/h-1/images": (AGENTS, None),
    "GET agent/h-1/jobs/1/launch": (AGENTS, None),
    "POST agent/h-1/jobs/1/output": (AGENTS, CHUNK),
    "POST agent/h-1/usage": (AGENTS, {"host": "h-1", "series": "a", "number": 1, "runs": []}),
    "POST agent/h-1/reports": (AGENTS, [EXIT]),
    "POST tokens/self/renew": (PEOPLE, None),  # Last, since it ends the callers' tokens.
}
# The status that an allowed caller gets where there is nothing to act on.
NOTHING_TO_ACT_ON = {
    "POST relay/jobs/2/enter": 409,
    "GET jobs/2/workspace/pieces?archive=a&number=0": 404,
    "GET jobs/1/endpoint": 404,
    "DELETE jobs/1/results": 409,
    "DELETE shells/none": 404,
    "POST secrets": 400,  # This API has no key.
    "DELETE secrets?name=KEY": 404,
    "POST notifications/test": 400,
    "GET job-id?name=none": 404,
    "POST config": 409,
    "POST agent/h-1/token": 409,
    "POST hosts/h-1/rotate-token": 409,
    "POST hosts/h-1/remove": 409,
}
SOCKETS = {"WEBSOCKET /v1/relay/lines/1"}
BESIDE_V1 = {
    **dict.fromkeys(("GET /healthz", "GET /openapi.json"), ANYONE),
    **dict.fromkeys(("GET /", "GET /static/1/none", "DELETE /session"), ANYONE),
    "POST /session": PEOPLE,
    **dict.fromkeys(("GET /callback", "POST /session/begin", "POST /session/finish"), ANYONE),
    **dict.fromkeys(("POST /v1/sign-in/begin", "POST /v1/sign-in/finish"), ANYONE),
    "GET /metrics": PEOPLE,
    **{f"GET {route.path}": PEOPLE for route in routes.router.routes},  # pages/ reads them.
}


def with_test_values(path):
    """The path as the tables above write it."""
    values = {"host": "h-1", "name": "none"}
    return re.sub(r"\{(\w+)[^}]*\}", lambda found: values.get(found[1], "1"), path)


def listed_routes():
    return {route.partition("?")[0].replace("jobs/2", "jobs/1") for route in ROUTES}


def strangers(lab):
    return {name: Caller(lab.session, lab.url, secret) for name, secret in STRANGERS.items()}


def expected_of(name, allowed):
    return "ok" if name in allowed else 403 if name in CALLERS else 401


async def everyone(lab):
    callers = {name: await lab.caller(*token) for name, token in CALLERS.items()}
    await callers["owner"].submit(environment={"API_KEY": "hush"})
    await callers["owner"].submit(hold=True, shell="work")
    return callers


async def test_every_route_with_every_role(either_lab):
    callers = await everyone(either_lab) | strangers(either_lab)
    await callers["manager"].post("budgets/changes", LATER_CHANGE)
    found, expected = {}, {}
    for route, (allowed, body) in ROUTES.items():
        method, path = route.split()
        for name in sorted(callers, key=allowed.__contains__):  # while there is something to act on
            status, _ = await callers[name].send(method, f"/v1/{path}", body)
            found[route, name] = (
                "ok" if status in (200, 204, NOTHING_TO_ACT_ON.get(route)) else status
            )
            expected[route, name] = expected_of(name, allowed)
    assert found == expected


async def test_no_route_is_left_out_of_the_tables(lab):
    """The list is the running application's own, with what /openapi.json does not show."""
    served = {
        f"{method} {with_test_values(route.path)}"
        for route in build_app(lab.backend, lab.server.monitoring, lab.server.directory).routes
        for method in (
            route.methods if isinstance(route, HTTPRoute) else [route.scope_type.upper()]
        )
        if method != "OPTIONS"  # Litestar's own, which only names the other methods
    }
    assert served == {route.replace(" ", " /v1/") for route in listed_routes()} | {
        *SOCKETS,
        *BESIDE_V1,
    }


async def test_the_routes_beside_v1_with_every_role(lab):
    found, expected = {}, {}
    for name, caller in (await everyone(lab) | strangers(lab)).items():
        token = {"Authorization": f"Bearer {caller.secret}"} if caller.secret else {}
        asked = {"headers": token | {"tenure-proof": ""}, "json": {"secret": caller.secret or ""}}
        for route, allowed in BESIDE_V1.items():
            method, path = route.split()
            async with lab.session.request(method, lab.url + path, **asked) as response:
                found[route, name] = response.status if response.status in (401, 403) else "ok"
            expected[route, name] = expected_of(name, allowed)
    assert found == expected


async def test_a_socket_needs_both_a_token_and_a_ticket(lab):
    callers = await everyone(lab)
    entering = asyncio.create_task(callers["owner"].post("relay/jobs/1/enter"))
    (ticket,) = (await callers["agent"].get("relay/agent/h-1/knocks?wait=30"))["tickets"]
    attempts = [(caller, {"secret": "0" * 64}) for caller in callers.values()]
    for caller, shown in (*attempts, *((each, ticket) for each in strangers(lab).values())):
        with pytest.raises(aiohttp.WSServerHandshakeError):
            await caller.dial(shown)
    async with callers["agent"].dial(ticket), callers["owner"].dial(await entering) as stream:
        assert not stream.closed


async def test_a_run_s_credential_is_good_for_no_route_but_its_own_job_s(lab):
    callers = await everyone(lab)
    launch = await callers["agent"].get("agent/h-1/jobs/1/launch")
    run = Caller(lab.session, lab.url, launch["access"][RUN_TOKEN])
    for route, (_, body) in ROUTES.items():
        method, path = route.split()
        if not path.startswith(("jobs/1", "job-id", "tokens/self")):
            await run.refusal(403, method, path, body)


@pytest.mark.filterwarnings("error::DeprecationWarning")
async def test_the_openapi_document_has_just_those_routes_each_behind_a_token(lab):
    status, document = await Caller(lab.session, lab.url, None).send("GET", "/openapi.json")
    assert status == 200
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    secured = {
        f"{method.upper()} {with_test_values(path.removeprefix('/v1/'))}"
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if operation.get("security") == [{"token": []}]
    }
    assert secured == listed_routes()
    assert all(each["description"] for path in document["paths"].values() for each in path.values())
    assert [path for path in document["paths"] if not path.startswith("/v1/")] == ["/healthz"]
    named = set(re.findall(r"#/components/schemas/(\w+)", str(document)))
    assert {"Submission", "JobView", "Problem"} <= named <= set(document["components"]["schemas"])


async def test_a_command_and_its_environment_are_private(lab):
    callers = await everyone(lab)
    for name in PEOPLE:
        paths = ("jobs", "jobs/1", "jobs/1/why", "decisions", "hosts")
        seen = str([await callers[name].get(path) for path in paths])
        may = name in ("admin", "owner", "auditor")
        assert ("--secret" in seen, "/home/work" in seen, "hush" in seen) == (may, may, False)
    assert "--secret" not in str(await callers["manager"].post("jobs/1/cancel"))


async def test_only_those_who_read_the_configuration_see_the_arguments_of_site_commands(lab):
    callers, line = await everyone(lab), '"PASSWORD=hush ipmitool -P hush"'
    read = await lab.admin.get("config")
    file = f"[health]\nchecks = [{line}]\nrepairs = [{line}]"
    file += f"\n[jobs]\nbefore = {line}\nafter = {line}"
    file += '\n[budgets]\nlanguage = 1\n"language/eval" = 1'
    await lab.admin.post("config", {"config": file, "file": file, "version": read["version"]})
    await lab.admin.join("h-2")
    await lab.admin.report("host_checked", "h-2", condition="dead", detail="off", repairs=0)

    async def is_repairing():
        decisions = (await lab.admin.get("decisions"))["decisions"]
        return any(each["type"] == "repair" for each in decisions)

    await until(is_repairing)
    for name in PEOPLE:
        for path in ("decisions", "set-up"):
            seen = str(await callers[name].get(path))
            assert ("ipmitool" in seen, "hush" in seen) == (True, name in ("admin", "auditor"))


async def test_a_researcher_submits_as_themself_in_their_own_budgets(lab):
    both = await lab.caller("both", Role.RESEARCHER, "vision", "language")
    assert (await both.submit())["budget"] == "vision"
    assert (await both.submit(budget="language/eval"))["user"] == "both"
    language = await lab.caller("language0", Role.RESEARCHER, "language")
    assert (await language.submit())["budget"] == "language/pretrain"

    refusal = await language.refusal(403, "POST", "jobs", submission(budget="vision"))
    assert "budgets are: language" in refusal
    await language.refusal(403, "POST", "jobs", submission(budget="language-2"))
    await language.refusal(403, "POST", "jobs", submission(user="both"))
    await (await lab.caller("nowhere")).refusal(403, "POST", "jobs", submission())
    (result,) = await language.post("jobs/batch", [submission(user="both")])
    assert result["job"] is None
    assert (await lab.admin.submit(user="both"))["user"] == "both"


async def test_an_agent_speaks_for_its_own_host_and_its_own_runs(lab):
    await lab.admin.submit(gpus=8)
    await lab.admin.join("h-2")
    other = await lab.caller("h-2", Role.AGENT)
    await other.refusal(403, "POST", "agent/h-2/join", {"name": "h-1", "gpus": 0, "cpus": 1})
    await other.refusal(403, "POST", "agent/h-2/reports", [EXIT])
    await other.refusal(403, "POST", "agent/h-2/jobs/1/output", CHUNK)
    await other.refusal(404, "POST", "agent/h-2/jobs/1/output", CHUNK | {"host": "h-2"})
    await other.refusal(404, "GET", "agent/h-2/jobs/1/launch")


async def test_a_token_is_made_listed_and_revoked(either_lab, monkeypatch):
    lab = either_lab
    made = await lab.admin.post("tokens", {"user": "vision0", "budgets": ["vision"]})
    here = Caller(lab.session, lab.url, made["secret"])
    elsewhere = Caller(lab.session, (await lab.admin_of_new_api()).url, made["secret"])
    for caller in (here, elsewhere):
        assert await caller.get("tokens/self") == made | {"secret": None}
    listed = (await lab.admin.get("tokens"))[-1]
    assert listed == made | {"secret": None, "last_used": listed["last_used"]}

    await lab.admin.ok("DELETE", f"tokens/{made['id']}")
    assert "revoked" in await here.refusal(401, "GET", "jobs")
    assert [token["user"] for token in await lab.admin.get("tokens")] == ["admin"]

    async def refused_elsewhere():
        return (await elsewhere.send("GET", "/v1/jobs"))[0] == 401

    monkeypatch.setattr(authentication, "CACHED_SECONDS", 0.1)
    await until(refused_elsewhere)
