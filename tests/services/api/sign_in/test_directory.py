"""People's names, accounts, budgets and access follow the provider's directory."""

import asyncio
import json
import pwd
import time

from tenure.projections.sql.store.backup import dump_store
from tenure.projections.sql.store.notifications import Notification
from tenure.schemas.events import ConfigChanged
from tenure.schemas.http.people import Role
from tenure.schemas.units import HOUR, MINUTE
from tenure.services.api.notifications.messages import compose
from tests.support.api import CONFIG


async def reasons(site, kind):
    decisions = (await site.lab.admin.get("decisions"))["decisions"]
    return [each["reason"] for each in decisions if each["type"] == kind]


async def test_budgets_follow_groups_and_moves_and_those_given_by_hand_stay(site):
    ada, admin = await site.sign_in(), site.lab.admin
    await admin.post("people", {"people": [{"name": "ada", "budgets": ["language/pretrain"]}]})
    await admin.post("budgets/changes", {"verb": "move", "budget": "vision", "to": "images"})
    site.set_user("ada", "cv", "nlp-leads")
    await site.check()
    me = await ada.get("me")
    assert (me["budgets"], me["manages"]) == (["images", "language/pretrain"], ["language"])
    assert me["role"] == "manager"

    site.set_user("ada", "nlp")
    await site.check()
    me = await ada.get("me")
    assert (me["budgets"], me["role"]) == (["language/pretrain", "language/eval"], "researcher")


async def test_roles_come_and_go_with_groups(site):
    site.set_user("bo", "root", "on-call")
    site.set_user("cy", "unrelated")
    as_admin, as_operator = await site.sign_in("bo"), await site.sign_in("bo", role="operator")
    assert (await as_admin.get("me"))["role"] == "admin"
    assert "none of your groups" in await site.refusal(403, "cy")
    assert "do not give the role admin" in await site.refusal(403, role="admin")
    assert "do not give the role agent" in await site.refusal(403, "bo", role="agent")

    site.set_user("bo", "on-call")
    await site.check()
    await as_admin.refusal(401, "GET", "me")
    assert (await as_operator.get("me"))["role"] == "operator"


async def test_someone_who_leaves_loses_every_token_and_their_job_goes_on(either_site):
    site, lab = either_site, either_site.lab
    by_hand, of_host = await lab.caller("ada"), await lab.caller("ada", Role.AGENT)
    ada = await site.sign_in()
    job = await ada.submit()
    site.provider.end_sessions("ada")
    await site.check()

    await ada.refusal(401, "GET", "me")
    assert "no longer vouches" in await by_hand.refusal(401, "GET", "me")
    assert "would not work" in await lab.admin.refusal(409, "POST", "tokens", {"user": "ada"})
    await of_host.get("tokens/self")
    assert (await lab.admin.get(f"jobs/{job['id']}"))["state"] == "running"
    assert await reasons(site, "revoke_token") == [
        "revoked: the provider no longer vouches for its owner"
    ]
    await site.sign_in()  # Only their session at the provider had ended.
    await by_hand.get("me")


async def test_a_refusal_with_no_reason_counts_only_once_someone_else_is_accepted(site):
    ada = await site.sign_in()
    site.set_user("bo", "cv")
    site.provider.end_sessions("ada")
    site.provider.rewrite = lambda answer: {} if "error" in answer else answer
    for _ in range(2):
        await site.check()
    await ada.get("me")  # The client's secret may be what is wrong.
    bo = await site.sign_in("bo")
    await site.check()
    await ada.refusal(401, "GET", "me")
    await bo.get("me")


async def test_an_outage_locks_nobody_out_until_the_grace_is_over_and_only_while_it_lasts(site):
    site.set_user("admin", "root")
    ada, _ = await site.sign_in(), await site.sign_in("admin")
    site.provider.is_down = True
    await site.pass_time(23 * HOUR)
    await site.check()
    await ada.submit()
    await site.pass_time(HOUR)
    await ada.refusal(401, "GET", "me")
    await site.lab.admin.get("me")

    site.provider.is_down = False
    await site.check()
    await ada.get("me")
    assert await reasons(site, "revoke_token") == []


async def test_two_apis_use_a_refresh_token_once_and_keep_the_next_encrypted(either_site, keyring):
    site = either_site
    other, *_ = await site.lab.start_api(keyring=keyring)
    await site.sign_in()
    site.provider.asked.clear()
    site.provider.rewrite = lambda answer: answer | {"refresh_token": "the-next-one"}
    await site.pass_time(10 * MINUTE)
    await asyncio.gather(site.lab.server.directory.check_due(), other.directory.check_due())
    assert len(site.provider.asked) == 1
    backup = b"".join([record async for record in dump_store(site.lab.database)])
    assert b"refresh_tokens" in backup and b"the-next-one" not in backup
    await site.check()
    assert site.provider.asked[1]["refresh_token"] == "the-next-one"


async def test_no_claim_gives_a_system_account_or_somebody_elses_name(site):
    for name in ("root", "nobody", pwd.getpwuid(1).pw_name):
        site.set_user("eve", "cv", preferred_username=name)
        assert "a system account" in await site.refusal(403, "eve")
    for name in ("0", "-x", "a b", "\N{CYRILLIC SMALL LETTER A}da", "ada\n"):
        site.set_user("eve", "cv", preferred_username=name)
        assert "cannot be a name" in await site.refusal(403, "eve")
    site.set_user("eve", "cv", preferred_username="admin")
    assert "has an administrator's token" in await site.refusal(403, "eve")

    ada = await site.sign_in()
    site.set_user("eve", "cv", preferred_username="ada")
    assert "belongs to someone else" in await site.refusal(409, "eve")
    site.set_user("ada", "cv", preferred_username="lovelace")
    assert "was yours before" in await site.refusal(409)
    await site.lab.admin.post("people/remove", name="ada")
    await ada.refusal(401, "GET", "me")
    assert (await (await site.sign_in()).get("me"))["name"] == "lovelace"


async def test_other_claims_may_give_the_name_the_account_and_the_groups(site):
    claims = {"user_claim": "email", "account_claim": "unix", "groups_claim": "access.roles"}
    await site.configure(domain="example.org", **claims)
    ada = {"email": "ada@example.org", "unix": "u1001", "access": {"roles": ["nlp"]}}
    for change, refusal in (
        ({"email": "ada@example.net"}, "not at example.org"),
        ({"email_verified": False}, "has not verified"),
        ({"unix": None}, "gives no unix"),
    ):
        site.set_user("ada", **ada | change)
        assert refusal in await site.refusal(403)

    site.set_user("ada", **ada)
    caller = await site.sign_in()
    job = await caller.submit()
    launch = await site.lab.admin.get(f"agent/h-1/jobs/{job['id']}/launch")
    assert (launch["user"], launch["min_uid"], launch["budget"]) == ("u1001", 1000, "language/eval")
    site.set_user("ada", **ada | {"unix": "root"})
    await site.check()
    await caller.refusal(401, "GET", "me")
    assert "root" not in json.dumps(await site.lab.admin.get("people"))


async def test_turning_sign_in_off_ends_its_tokens_and_no_others(site):
    by_hand, ada = await site.lab.caller("ada"), await site.sign_in()
    await site.lab.backend.writer.send(ConfigChanged(CONFIG, "admin"))
    await site.pass_time(48 * HOUR)
    await site.check()
    await ada.refusal(401, "GET", "me")
    await by_hand.get("me")
    assert "no single sign-on" in await site.stranger.refusal(404, "POST", "sign-in/begin")


async def test_a_manager_cannot_undo_what_an_administrator_did_before_signing_out(site):
    site.set_user("ada", "nlp-leads")
    site.set_user("bo", "root")
    ada, bo = await site.sign_in(), await site.sign_in("bo")
    change = {"verb": "set", "budget": "language/eval", "until": time.time() + 3600}
    await bo.post("budgets/changes", change | {"weight": 7})
    await site.lab.backend.revoke([(await bo.get("me"))["token"]], "bo")
    undoing = change | {"weight": 9}
    assert "bo made from above" in await ada.refusal(403, "POST", "budgets/changes", undoing)

    site.set_user("bo", "cv")
    await site.check()
    await ada.post("budgets/changes", undoing)


async def test_a_name_is_not_free_while_the_jobs_of_its_removed_owner_are_kept(either_site):
    site, admin = either_site, either_site.lab.admin
    await (await site.sign_in()).submit()
    await admin.post("people/remove", name="ada", jobs="keep")
    await site.check()
    assert [each["budgets"] for each in await admin.get("people") if each["name"] == "ada"] == [[]]
    site.set_user("eve", "cv", preferred_username="ada")
    assert "belongs to someone else" in await site.refusal(409, "eve")
    site.set_user("ada", "cv", preferred_username="lovelace")
    await site.sign_in()

    await admin.post("people/remove", name="ada", jobs="cancel")
    await site.sign_in("eve")


async def test_no_output_is_sent_to_someone_who_has_left(site):
    job = await (await site.sign_in()).submit()
    await site.lab.admin.upload(job["id"], b"the results\n")
    await site.lab.admin.end_run(job["id"], code=1)
    await site.lab.admin.get(f"jobs/{job['id']}", wait=30)
    failure = [Notification(job["id"], 0, "ended", "it failed", 0)]
    assert "the results" in (await compose(site.lab.backend, failure)).body
    site.provider.end_sessions("ada")
    await site.check()
    body = (await compose(site.lab.backend, failure)).body
    assert "your sign-in has ended" in body and "the results" not in body
