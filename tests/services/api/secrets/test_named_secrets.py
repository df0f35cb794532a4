"""Whose secret a run gets, who may set one, and what becomes of a job that lacks one."""

import pytest

from tenure.projections.sql.store import secrets as store
from tenure.schemas.http.people import Role
from tenure.schemas.secrets import MAX_SECRET_BYTES
from tests.support.waiting import until


async def put(caller, value, budget=None, name="KEY"):
    return await caller.post("secrets", {"name": name, "value": value, "budget": budget})


async def value_for(lab, caller, **fields):
    job = (await caller.submit(secrets=["KEY"], **fields))["id"]
    launch = await lab.admin.get(f"agent/h-1/jobs/{job}/launch")
    await lab.admin.finish(job)
    return launch["access"]["KEY"]


async def refusal_of(caller, **fields):
    job = {"command": ["true"], "folder": "/", "secrets": ["KEY"], **fields}
    return await caller.refusal(400, "POST", "jobs", job)


async def test_a_job_gets_its_owners_secret_or_else_the_nearest_budgets(either_keyed_lab):
    lab = either_keyed_lab
    lead = await lab.caller("lead", Role.MANAGER, "language")
    member = await lab.caller("eval0", Role.RESEARCHER, "language/eval")
    outsider = await lab.caller("vision0", Role.RESEARCHER, "vision")
    await put(lead, "the lead's own")
    assert "eval0 has no secret KEY" in await refusal_of(member)

    for setter, value, budget in [
        (lead, "of language", "language"),
        (lead, "of eval", "language/eval"),
        (member, "own", None),
    ]:
        await put(setter, value, budget)
        assert await value_for(lab, member) == value

    listed = await member.get("secrets")
    assert [each["budget"] for each in listed] == [None, "language", "language/eval"]
    assert {key for each in listed for key in each} == {"name", "budget", "set_by", "time"}
    assert await outsider.get("secrets") == []
    assert "has no secret KEY" in await refusal_of(outsider)
    asked = {"name": "KEY", "value": "mine", "budget": "language/eval"}
    assert "only a manager" in await member.refusal(403, "POST", "secrets", asked)
    await outsider.refusal(403, "DELETE", "secrets", name="KEY", budget="language")
    await outsider.refusal(404, "DELETE", "secrets", name="KEY")


async def test_a_budgets_secret_moves_with_it_and_ends_with_it(either_keyed_lab):
    lab = either_keyed_lab

    async def change(verb, budget, **fields):
        await lab.admin.post("budgets/changes", {"verb": verb, "budget": budget, **fields})

    await put(lab.admin, "of eval", "language/eval")
    await put(lab.admin, "of pretrain", "language/pretrain")
    await change("move", "language/eval", to="language/tests")
    await change("close", "language/pretrain")
    for name in ("language/eval", "language/pretrain"):
        await change("create", name, weight=1)
        assert "has no secret KEY" in await refusal_of(lab.admin, budget=name)
    assert await value_for(lab, lab.admin, budget="language/tests") == "of eval"


async def test_a_job_cannot_change_to_a_budget_that_lacks_its_secret(keyed_lab):
    admin = keyed_lab.admin
    await put(admin, "of vision", "vision")
    await admin.submit(secrets=["KEY"], budget="vision", hold=True)
    change = {"budget": "language/eval"}
    assert "has no secret KEY" in await admin.refusal(400, "POST", "jobs/1/change", change)


async def test_removing_a_secret_holds_waiting_jobs_and_setting_it_releases_them(keyed_lab):
    owner = await keyed_lab.caller("vision0", Role.RESEARCHER, "vision")
    await put(owner, "old")
    await owner.submit(gpus=8)
    await owner.submit(gpus=8, secrets=["KEY"])
    await owner.submit(gpus=8, secrets=["KEY"], hold=True)

    assert (await owner.ok("DELETE", "secrets", name="KEY"))["jobs"] == 1
    await keyed_lab.admin.finish(1)
    job = await owner.get("jobs/2")
    assert job["state"] == "queued" and "`tenure secret set KEY`" in job["reason"]

    assert (await put(owner, "new"))["jobs"] == 1  # The owner's own hold on job 3 stays.
    assert (await keyed_lab.admin.get("agent/h-1/jobs/2/launch"))["access"]["KEY"] == "new"


async def test_a_run_whose_owner_has_left_the_budget_is_withdrawn_and_held(keyed_lab):
    admin, owner = keyed_lab.admin, await keyed_lab.caller("vision0", Role.RESEARCHER, "vision")
    await put(admin, "of vision", "vision")
    await owner.submit(secrets=["KEY"])
    leaving = {"verb": "remove_people", "budget": "vision", "members": ["vision0"]}
    await admin.post("budgets/changes", leaving)

    assert "being held" in await admin.refusal(404, "GET", "agent/h-1/jobs/1/launch")
    await admin.end_run(1, ending="withdrawn", code=None)
    job = keyed_lab.backend.cluster.jobs[1]
    await until(lambda: job.held)
    assert "KEY is missing" in job.reason and not job.failures


async def test_the_submitters_own_copy_is_not_stored_with_the_environment(keyed_lab):
    await put(keyed_lab.admin, "stored")
    environment = {"KEY": "exported", "OTHER": "kept"}
    await keyed_lab.admin.submit(budget="vision", secrets=["KEY"], environment=environment)
    launch = await keyed_lab.admin.get("agent/h-1/jobs/1/launch")
    assert (launch["environment"], launch["access"]["KEY"]) == ({"OTHER": "kept"}, "stored")


@pytest.mark.parametrize("has_job", [False, True])
async def test_a_newcomer_does_not_inherit_the_secrets_of_a_namesake(keyed_lab, has_job):
    admin, leaver = keyed_lab.admin, await keyed_lab.caller("vision0", Role.RESEARCHER, "vision")
    await put(leaver, "own")
    if has_job:
        await leaver.submit(secrets=["KEY"])
        departure = await admin.post("people/remove", name="vision0", jobs="keep")
        assert "need their secrets" in departure["notes"][-1]
        assert (await admin.get("agent/h-1/jobs/1/launch"))["access"]["KEY"] == "own"
        await admin.finish(1)
    await admin.post("people/remove", name="vision0")
    newcomer = await keyed_lab.caller("vision0", Role.RESEARCHER, "vision")
    assert await newcomer.get("secrets") == []


async def test_refusals_name_the_cause_and_never_the_value(keyed_lab, monkeypatch):
    monkeypatch.setattr(store, "MAX_SECRETS_PER_OWNER", 1)
    for value in ("x" * MAX_SECRET_BYTES, "replaced"):
        await put(keyed_lab.admin, value)
    for name, value, cause in [
        ("KEY", "", "is empty"),
        ("KEY", "hush\0", "NUL"),
        ("KEY", "hush" * MAX_SECRET_BYTES, "over the limit of 32,768 bytes"),
        ("KEY=hush", "x", "on standard input"),
        ("TENURE_RUN", "hush", "another name"),
        ("SECOND", "hush", "which is the limit"),
    ]:
        error = await keyed_lab.admin.refusal(
            400, "POST", "secrets", {"name": name, "value": value}
        )
        assert cause in error and "hush" not in error


async def test_an_api_without_the_key_waits_for_it_and_holds_no_job(keyed_lab):
    await put(keyed_lab.admin, "stored")
    await keyed_lab.admin.submit(budget="vision", secrets=["KEY"])
    keyless = await keyed_lab.admin_of_new_api()
    assert "lacks the key" in await keyless.refusal(503, "GET", "agent/h-1/jobs/1/launch")
    asked = {"name": "KEY", "value": "new"}
    assert "`tenure key add" in await keyless.refusal(400, "POST", "secrets", asked)
    assert (await keyed_lab.admin.get("agent/h-1/jobs/1/launch"))["access"]["KEY"] == "stored"
