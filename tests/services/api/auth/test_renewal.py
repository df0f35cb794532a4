"""People replace their own tokens, and a renewable one lasts as long as it is used."""

import asyncio

import pytest
from sqlalchemy import update

from tenure import AsyncClient
from tenure.projections.sql.tables import tokens
from tenure.schemas.units import MINUTE
from tests.support.api import Caller
from tests.support.waiting import until


async def new_token(lab, **fields):
    made = await lab.admin.post("tokens", {"user": "ada", "budgets": ["vision"], **fields})
    return made, Caller(lab.session, lab.url, made["secret"])


async def test_renewing_gives_one_new_secret_and_no_more_time(either_lab):
    made, ada = await new_token(either_lab, lifetime=7200)
    answers = await asyncio.gather(*(ada.send("POST", "/v1/tokens/self/renew") for _ in range(2)))
    assert sorted(status for status, _ in answers) == [200, 401]
    new = next(body for status, body in answers if status == 200)
    assert (new["expires"], new["made_by"]) == (made["expires"], "ada")
    await ada.refusal(401, "GET", "me")
    assert (await Caller(ada.session, ada.url, new["secret"]).get("me"))["budgets"] == ["vision"]


async def test_use_extends_only_a_renewable_token(either_lab):
    lab = either_lab
    made = [await new_token(lab, lifetime=3600, renewable=each) for each in (True, False)]
    async with lab.database.write("tokens") as transaction:
        await transaction.execute(update(tokens).values(expires=tokens.c.expires - 30 * MINUTE))
    for _, caller in made:
        await caller.get("me")
    _, renewable, fixed = await lab.admin.get("tokens")
    assert round(renewable["expires"] - renewable["last_used"]) == 3600
    assert round(made[1][0]["expires"] - fixed["expires"]) == 1800
    body = {"user": "ada", "renewable": True}
    assert "at least 1h" in await lab.admin.refusal(400, "POST", "tokens", body)


async def test_a_waiting_client_takes_up_the_token_that_replaces_its_own(lab, empty_home):
    made, ada = await new_token(lab)
    (empty_home / "url").write_text(lab.url)
    (empty_home / "token").write_text(made["secret"])
    async with AsyncClient() as client:
        job = await client.submit(["train"], gpus=1, folder="/")
        waiting = asyncio.create_task(job.wait())
        await until(lambda: made["id"] in lab.backend.open_requests.token_ids())
        (empty_home / "token").write_text((await ada.post("tokens/self/renew"))["secret"])
        await lab.admin.end_run(job.id)
        assert (await waiting).state == "succeeded"


@pytest.mark.parametrize("is_given", [False, True])
async def test_every_wait_of_a_client_outlasts_its_renewal(lab, empty_home, is_given):
    made, _ = await new_token(lab)
    (empty_home / "url").write_text(lab.url)
    (empty_home / "token").write_text(made["secret"])
    async with AsyncClient(token=made["secret"] if is_given else None) as client:
        job = await client.submit(["train"], gpus=1, folder="/")
        waiting = asyncio.gather(*(job.wait() for _ in range(3)))
        await until(lambda: [*lab.backend.open_requests._open.values()].count(made["id"]) == 3)
        new = await client.renew_token()
        await lab.admin.end_run(job.id)
        assert [each.state for each in await waiting] == ["succeeded"] * 3
    saved = (empty_home / "token").read_text().strip()
    assert saved == (made["secret"] if is_given else new.secret)
