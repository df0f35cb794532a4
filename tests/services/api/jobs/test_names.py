"""Which job a name means."""

from tenure.schemas.http.exec import RUN_TOKEN
from tenure.schemas.http.people import Role
from tests.support.api import Caller, submission


async def id_of(caller, name):
    return (await caller.get("job-id", name=name))["id"]


async def test_a_name_means_the_callers_live_job_or_else_their_last(lab):
    ada = await lab.caller("ada", Role.RESEARCHER, "vision")
    await ada.submit(name="train")
    assert "admin has no job called" in await lab.admin.refusal(404, "POST", "jobs/train/cancel")
    await lab.admin.submit(name="train")
    await ada.submit(name="train")
    assert (await lab.admin.get("jobs/train"))["id"] == 2

    assert "running: 1, 3. Give an id" in await ada.refusal(409, "POST", "jobs/train/cancel")
    assert [job["outcome"] for job in await ada.get("jobs")] == [None] * 3

    await ada.post("jobs/3/cancel")  # It is still in its grace.
    assert (await ada.get("jobs/train"))["id"] == 1
    await lab.admin.finish(3)
    await lab.admin.finish(1)
    assert (await ada.get("jobs/train"))["id"] == 3
    assert "in all: 1, 3" in await ada.refusal(409, "DELETE", "jobs/train/output")
    assert {each["job"] for each in (await ada.get("decisions", job="train"))["decisions"]} == {3}


async def test_names_of_arrays_and_tasks_and_names_like_ids(lab):
    await lab.admin.submit(name="sweep", array="0-3", hold=True)
    await lab.admin.submit(name="sweep_7", hold=True)
    await lab.admin.submit(name="1", hold=True)
    await lab.admin.submit(name="a/b c?", hold=True)
    ids = {"sweep": "1", "sweep_*": "1", "sweep_3": "1_3", "sweep_7": "5", "1": "1", "a/b c?": "7"}
    assert {name: await id_of(lab.admin, name) for name in ids} == ids
    await lab.admin.refusal(404, "GET", "jobs/sweep_4")

    await lab.admin.submit(name="sweep_3", hold=True)
    assert "1_3, 8" in await lab.admin.refusal(409, "POST", "jobs/sweep_3/cancel")

    await lab.admin.post("jobs/sweep_0/change", {"name": "best"})
    assert await id_of(lab.admin, "best") == "1_0"
    assert "only 3 of the 4 tasks" in await lab.admin.refusal(409, "POST", "jobs/sweep/cancel")


async def test_jobs_that_only_sql_remembers_keep_their_names(either_lab, forgetful):
    admin = either_lab.admin
    await admin.submit(name="train", hold=True)
    await admin.submit(name="train", hold=True)
    await admin.submit(name="sweep", array="4-5", hold=True)
    await admin.submit(name="Train", hold=True)
    for job in (2, 3, 5, 1):
        await admin.post(f"jobs/{job}/cancel")
    assert list(either_lab.backend.cluster.jobs) == [1]
    ids = {"train": "2", "sweep": "3", "sweep_5": "3_5", "Train": "5"}
    assert {name: await id_of(admin, name) for name in ids} == ids
    await admin.refusal(404, "GET", "jobs/trai_")
    assert "in all: 1, 2" in await admin.refusal(409, "DELETE", "jobs/train/output")


async def test_a_job_waits_for_a_name_and_its_key_still_repeats(lab):
    await lab.admin.submit(name="train")
    await lab.admin.submit(name="sweep", array="5-6")
    chained = {"name": "train", "after_ok": ["train", "sweep_6"], "key": "k"}
    job = await lab.admin.submit(**chained)
    assert [(each["job"], each["task"]) for each in job["after"]] == [(1, False), (3, True)]
    assert (await lab.admin.submit(**chained))["id"] == job["id"]
    assert "1, 4" in await lab.admin.refusal(400, "POST", "jobs", submission(after_ok=["train"]))

    batch = [submission(name="sweep", array="5-6"), submission(after_ok=["sweep_5"])]
    assert "of the same batch" in (await lab.admin.post("jobs/batch", batch))[1]["error"]


async def test_a_runs_credential_looks_names_up_as_its_owner_and_gains_no_rights(lab):
    ada = await lab.caller("ada", Role.RESEARCHER, "vision")
    await ada.submit(name="own")
    await ada.submit(name="other")
    await lab.admin.submit(name="other")
    launch = await lab.admin.get("agent/h-1/jobs/1/launch")
    run = Caller(lab.session, lab.url, launch["access"][RUN_TOKEN])
    assert await id_of(run, "other") == "2"
    assert (await run.get("jobs/own"))["id"] == 1
    await run.refusal(403, "POST", "jobs/other/cancel")
