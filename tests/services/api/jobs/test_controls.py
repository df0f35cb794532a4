"""Holding, releasing, requeueing and changing jobs, and who may."""

from tenure.schemas.http.people import Role
from tests.support.api import submission
from tests.support.waiting import until


async def ada_and_her_waiting_job(lab, **terms):
    """Job 1 fills the host, and job 2 is hers."""
    ada = await lab.caller("ada", Role.RESEARCHER, "language")
    await lab.admin.submit(gpus=8, budget="vision")
    return ada, await ada.submit(**terms)


async def stop_and_restart(lab, run):
    await lab.admin.end_run(1, run, ending="stopped")
    await until(lambda: lab.backend.cluster.jobs[1].runs > run, "the next run")


async def test_an_owner_undoes_only_her_own_hold(lab):
    ada, _ = await ada_and_her_waiting_job(lab, hold=True)
    operator = await lab.caller("on-call", Role.OPERATOR)
    manager = await lab.caller("lead", Role.MANAGER, "language")
    assert not (await ada.post("jobs/2/release"))["held"]
    for holder, name in ((operator, "on-call"), (manager, "lead")):
        await ada.post("jobs/2/hold")
        assert (await holder.post("jobs/2/hold"))["held_by"] == name
        await ada.post("jobs/2/hold")
        await ada.post("jobs/2/change", {"name": name})
        assert f"held by {name}" in await ada.refusal(403, "POST", "jobs/2/release")
        assert not (await holder.post("jobs/2/release"))["held"]
    assert "is running" in await lab.admin.refusal(409, "POST", "jobs/1/hold")


async def test_only_asking_for_more_costs_a_job_its_age(lab):
    ada, job = await ada_and_her_waiting_job(lab, gpus=4, time_limit=7200, comment="first")
    assert job["start_by"]
    changed = await ada.post("jobs/2/change", {"gpus": 2, "time_limit": 0})
    assert not (changed["lost_age"] or changed["lost_promise"])
    assert [changed["job"][term] for term in ("gpus", "time_limit", "comment")] == [
        2,
        None,
        "first",
    ]
    changed = await ada.post("jobs/2/change", {"gpus": 8})
    assert changed["lost_age"] and changed["lost_promise"]
    assert (await ada.post("jobs/2/change", {"gpus": 0.25}))["job"]["gpus"] == 0.25
    assert (await ada.post("jobs/2/change", {"gpus": 1}))["job"]["needs"]["gpu_part"] == 1


async def test_a_change_is_checked_as_a_submission_is(lab):
    ada, _ = await ada_and_her_waiting_job(lab, array="0-2")
    assert "vision" in await ada.refusal(403, "POST", "jobs/2/change", {"budget": "vision"})
    assert "rack" in await ada.refusal(400, "POST", "jobs/2/change", {"labels": ["rack=r1"]})
    assert "command" in await ada.refusal(400, "POST", "jobs/2/change", {"command": ["other"]})
    await ada.post("jobs/2/change", {"budget": "language/eval"})
    assert [job["id"] for job in await ada.get("jobs", budget="language/eval")] == [2, 3, 4]
    assert (await ada.get("jobs/2_1"))["command"] == ["train", "--secret"]


async def test_a_running_job_can_only_be_lengthened_and_its_key_still_names_it(lab):
    terms = {"gpus": 8, "time_limit": 3600, "key": "k"}
    await lab.admin.submit(**terms)
    for _ in range(2):  # A retry is no error.
        job = (await lab.admin.post("jobs/1/change", {"time_limit": 7200}))["job"]
        (run,) = job["runs"]
        assert round(run["protected_until"] - run["start"]) == job["time_limit"] == 7200
    assert "cut" in await lab.admin.refusal(409, "POST", "jobs/1/change", {"time_limit": 60})
    assert "only" in await lab.admin.refusal(409, "POST", "jobs/1/change", {"priority": 1})
    assert (await lab.admin.submit(**terms))["id"] == 1


async def test_an_arrays_change_says_which_running_tasks_it_left(lab):
    await lab.admin.submit(gpus=4, array="0-2", time_limit=3600)
    changed = await lab.admin.post("jobs/1/change", {"time_limit": 7200})
    assert (changed["extended"], changed["refusals"], changed["lost_age"]) == (2, [], False)
    changed = await lab.admin.post("jobs/1/change", {"time_limit": 1800})
    assert (changed["extended"], len(changed["refusals"])) == (0, 2)
    tasks = [await lab.admin.get(f"jobs/1_{index}") for index in range(3)]
    assert [task["min_runtime"] for task in tasks] == [7200, 7200, 1800]
    await lab.admin.post("jobs/1_2/cancel")
    assert "cut" in await lab.admin.refusal(409, "POST", "jobs/1/change", {"time_limit": 60})


async def test_a_requeue_that_names_its_run_is_safe_to_repeat(lab):
    await ada_and_her_waiting_job(lab, hold=True)
    assert "not running" in await lab.admin.refusal(409, "POST", "jobs/2/requeue")
    await lab.admin.post("jobs/1/requeue", run=1)
    await stop_and_restart(lab, 1)
    runs = (await lab.admin.post("jobs/1/requeue", run=1))["runs"]
    assert [(run["outcome"], run["notice"] is None) for run in runs] == [
        ("requeued", False),
        (None, True),
    ]


async def test_a_job_that_keeps_being_restarted_carries_a_warning(lab):
    await lab.admin.submit()
    for run in range(1, 5):
        assert not (await lab.admin.post("jobs/1/requeue"))["warning"]
        await stop_and_restart(lab, run)
    assert "started 5 times" in (await lab.admin.get("jobs"))[0]["warning"]


async def test_options_are_listed_on_request_and_only_for_their_owner(lab):
    ada, _ = await ada_and_her_waiting_job(
        lab, slurm="noted", stop_signal="sigusr1", time_limit=9, warn_before=1.5
    )
    assert [job["options"] for job in await ada.get("jobs")] == [None, None]
    others, own = (job["options"] for job in await ada.get("jobs", options="true"))
    assert (others, own["slurm"], own["stop_signal"]) == (None, "noted", "USR1")
    assert own["warn_before"] == 1.5


async def test_a_key_goes_on_meaning_what_was_submitted_after_a_change(forgetful, lab):
    async def check_the_key():
        assert (await lab.admin.submit(**asked))["id"] == 1
        await lab.admin.refusal(409, "POST", "jobs", submission(**asked | {"gpus": 4}))

    asked = {"key": "once", "hold": True, "gpus": 1}
    await lab.admin.submit(**asked)
    for gpus in (2, 4):
        await lab.admin.post("jobs/1/change", {"gpus": gpus})
    await check_the_key()
    await lab.admin.post("jobs/1/cancel")
    await lab.admin.finish((await lab.admin.submit())["id"])
    assert 1 not in lab.backend.cluster.jobs
    await check_the_key()
