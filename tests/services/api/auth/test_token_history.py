"""The journal records each token's making and revoking once, and the list keeps its trail."""

import asyncio
import json

from tenure.projections.sql.store import tokens as token_store
from tenure.schemas.http.people import Role, TokenRequest
from tenure.services.api.auth import token_history
from tenure.services.decision.service import DecisionService
from tests.support.api import Caller, stop
from tests.support.waiting import until


async def recorded(lab, user):
    decisions = (await lab.admin.get("decisions"))["decisions"]
    about = [each for each in decisions if each["type"].endswith("_token")]
    return [(each["type"], each["token"], each["reason"]) for each in about if each["user"] == user]


async def test_a_token_has_a_trail(either_lab):
    lab = either_lab
    made = await lab.admin.post("tokens", {"user": "ada", "budgets": ["vision"], "lifetime": 600})
    ada, id = Caller(lab.session, lab.url, made["secret"]), made["id"]
    assert (made["made_by"], made["last_used"]) == ("admin", None)
    await ada.ok("DELETE", f"tokens/{id}")

    assert await recorded(lab, "ada") == [
        ("make_token", id, "made by admin"),
        ("revoke_token", id, "revoked by ada"),
    ]
    shown = json.dumps(await lab.admin.get("decisions"))
    assert made["secret"] not in shown and token_store.digest_of(made["secret"]) not in shown
    assert [each["user"] for each in await lab.admin.get("tokens")] == ["admin"]
    _, listed = await lab.admin.get("tokens", ended="true")
    assert listed["created"] - 1 <= listed["last_used"] <= listed["revoked"]
    assert listed["revoked_by"] == "ada"


async def test_two_apis_record_what_another_program_did_once_though_its_clock_is_behind(
    lab, monkeypatch
):
    other, *_ = await lab.start_api()
    monkeypatch.setattr(token_store, "wall_clock", lambda: 1000)
    tokens = token_store.Tokens(lab.database)
    made = await tokens.create(TokenRequest("h-9", Role.AGENT), note="for a host of a tier")
    await tokens.revoke(made.id)
    await asyncio.gather(*(each.token_history.record() for each in (lab.backend, other.backend)))
    assert await recorded(lab, "h-9") == [
        ("make_token", made.id, "made: for a host of a tier"),
        ("revoke_token", made.id, "revoked"),
    ]


async def test_revoking_needs_no_scheduler_and_is_recorded_when_one_returns(lab, monkeypatch):
    ada = await lab.caller("ada")
    await stop(lab.deciding)
    monkeypatch.setattr(token_history, "WAIT_SECONDS", 0)
    await lab.admin.ok("DELETE", "tokens/2")
    await ada.refusal(401, "GET", "me")
    lab.start(DecisionService(lab.log))
    await until(lambda: lab.backend.cluster.last_token_change[1:] == (2, True))
    assert (await recorded(lab, "ada"))[1:] == [("revoke_token", 2, "revoked by admin")]
