"""Every route, with every role and with no token."""

import re

import pytest

from tenure.schemas.api import Role
from tenure.services.api import authentication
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
}
PEOPLE = set(CALLERS) - {"agent", "other agent"}
SUBMITTERS = PEOPLE - {"operator", "auditor"}
AGENTS = {"admin", "agent"}
EXIT = {"type": "run_exited", "job": 1, "run": 9, "host": "h-1", "ending": "exited"}
CHUNK = {"run": 1, "host": "h-1", "offset": 0, "data": "aGk="}

ROUTES = {
    "POST jobs": (SUBMITTERS, submission()),
    "POST jobs/batch": (SUBMITTERS, [submission()]),
    "POST jobs/dry-run": (SUBMITTERS, submission()),
    "GET jobs": (PEOPLE, None),
    "GET jobs/1": (PEOPLE, None),
    "GET jobs/1/why": (PEOPLE, None),
    "GET jobs/1/output": ({"admin", "owner", "auditor"}, None),
    "POST jobs/2/release": ({"admin", "owner", "manager", "operator"}, None),
    "POST jobs/2/hold": ({"admin", "owner", "manager", "operator"}, None),
    "POST jobs/2/change": ({"admin", "owner"}, {"name": "new"}),
    "POST relay/jobs/2/enter": ({"owner"}, None),
    "GET jobs/2/workspace": ({"owner"}, None),
    "GET jobs/2/workspace/pieces?archive=a&number=0": ({"owner"}, None),
    "POST jobs/2/workspace/pieces": (set(), {"archive": "a", "number": 0, "data": ""}),
    "PUT jobs/2/workspace": (set(), {"archive": "a", "pieces": 0, "session": ""}),
    "GET shells": (SUBMITTERS, None),
    "DELETE shells/none": (SUBMITTERS, None),
    "POST jobs/1/requeue": ({"admin", "owner", "manager"}, None),
    "POST jobs/1/cancel": ({"admin", "owner", "manager"}, None),
    "GET hosts": (PEOPLE, None),
    "POST hosts/h-1/drain": ({"admin", "operator"}, None),
    "POST hosts/h-1/maintenance?start=4000000000": ({"admin", "operator"}, None),
    "POST hosts/h-1/undrain": ({"admin", "operator"}, None),
    "POST hosts/h-1/reclaim?notice=3600": ({"admin", "operator", "agent"}, None),
    "GET pools": (PEOPLE, None),
    "GET budgets": (PEOPLE, None),
    "POST budgets/seed": ({"admin"}, {"uses": []}),
    "GET set-up": (PEOPLE, None),
    "GET starvation": (PEOPLE, None),
    "GET report": (PEOPLE, None),
    "GET usage": (PEOPLE, None),
    "GET decisions": (PEOPLE, None),
    "GET journal": ({"admin", "auditor"}, None),
    "POST tokens": ({"admin"}, {"user": "new", "budgets": ["vision"]}),
    "POST links": (PEOPLE, None),
    "GET tokens": ({"admin", "auditor"}, None),
    "GET tokens/self": (set(CALLERS), None),
    "DELETE tokens/1": ({"admin"}, None),
    "POST agent/h-1/join": (AGENTS, {"name": "h-1", "gpus": 8, "cpus": 4}),
    "GET agent/h-1/assignment": (AGENTS, None),
    "GET relay/agent/h-1/knocks": (AGENTS, None),
    "POST agent/h-1/heartbeat": (AGENTS, None),
    "GET agent/h-1/jobs/1/launch": (AGENTS, None),
    "POST agent/h-1/jobs/1/output": (AGENTS, CHUNK),
    "POST agent/h-1/usage": (AGENTS, {"host": "h-1", "series": "a", "number": 1, "runs": []}),
    "POST agent/h-1/reports": (AGENTS, [EXIT]),
}
# What those who have the right are told, since there is nothing to act on.
IN_VAIN = {
    "POST relay/jobs/2/enter": 409,
    "GET jobs/2/workspace/pieces?archive=a&number=0": 404,
    "DELETE shells/none": 404,
}


async def everyone(lab):
    callers = {name: await lab.caller(*token) for name, token in CALLERS.items()}
    await callers["owner"].submit(environment={"API_KEY": "hush"})
    await callers["owner"].submit(hold=True, shell="work")
    return callers


async def test_every_route_with_every_role(either_lab):
    callers = await everyone(either_lab)
    callers["no token"] = Caller(either_lab.session, either_lab.url, None)
    callers["unknown token"] = Caller(either_lab.session, either_lab.url, "tenure_unknown")
    found, expected = {}, {}
    for route, (allowed, body) in ROUTES.items():
        method, path = route.split()
        for name, caller in callers.items():
            status, _ = await caller.send(method, f"/v1/{path}", body)
            found[route, name] = "ok" if status in (200, 204, IN_VAIN.get(route)) else status
            expected[route, name] = "ok" if name in allowed else 403 if name in CALLERS else 401
    assert found == expected


@pytest.mark.filterwarnings("error::DeprecationWarning")
async def test_the_openapi_document_has_just_those_routes_each_behind_a_token(lab):
    status, document = await Caller(lab.session, lab.url, None).send("GET", "/openapi.json")
    assert status == 200
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"
    secured = {
        f"{method.upper()} {path.removeprefix('/v1/').format(id=1, host='h-1', name='none')}"
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
        if operation.get("security") == [{"token": []}]
    }
    assert secured == {route.partition("?")[0].replace("jobs/2", "jobs/1") for route in ROUTES}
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
    assert made | {"secret": None} in await lab.admin.get("tokens")

    await lab.admin.ok("DELETE", f"tokens/{made['id']}")
    assert "revoked" in await here.refusal(401, "GET", "jobs")
    assert [token["user"] for token in await lab.admin.get("tokens")] == ["admin"]

    async def refused_elsewhere():
        return (await elsewhere.send("GET", "/v1/jobs"))[0] == 401

    monkeypatch.setattr(authentication, "CACHED_SECONDS", 0.1)
    await until(refused_elsewhere)
