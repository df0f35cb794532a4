"""What a rerun keeps, what it may change, and when it is refused."""

from msgspec.structs import replace

from tenure.projections.sql.store.environments import KEPT_FOR
from tenure.schemas.http.exec import RUN_TOKEN
from tenure.schemas.http.people import Role
from tenure.schemas.options.declarations import OPTIONS, RERUNNABLE, WaitOptions
from tenure.schemas.units import DAY
from tenure.services.api.server import expire
from tests.support.api import Caller, submission


async def stored(lab, job):
    return (await lab.backend.lookup.job(job)).request


async def fail(lab, job):
    await lab.admin.end_run(job, code=1)
    await lab.admin.get(f"jobs/{job}", wait=30)


async def test_a_rerun_is_the_same_request_but_for_its_key_its_hold_and_what_is_given(lab):
    await lab.admin.submit(name="first", hold=True)
    terms = {"name": "train", "time_limit": 600, "warn_before": 60, "per_gpu": True, "umask": 0o77}
    terms |= {"image": "ubuntu", "mounts": ["/data"], "retries": 2, "after_any": [1]}
    await lab.admin.submit(**terms, environment={"SEED": "7"}, key="k", hold=True)
    await lab.admin.post("jobs/2/change", {"priority": 3})
    await lab.admin.post("jobs/2/cancel")
    old = replace(await stored(lab, 2), key=None, hold=False)
    assert (await lab.admin.post("jobs/train/rerun", {}))["id"] == 3
    assert await stored(lab, 3) == old

    changes = {"gpus": 2, "per_gpu": False, "folder": "/new", "after_any": [], "key": "again"}
    assert [(await lab.admin.post("jobs/2/rerun", changes))["id"] for _ in range(2)] == [4, 4]
    command = replace(old.command, per_gpu=False, folder="/new")
    assert await stored(lab, 4) == replace(old, gpus=2, command=command, after=(), key="again")
    assert (await lab.admin.get("agent/h-1/jobs/4/launch"))["environment"] == {"SEED": "7"}

    said = await lab.admin.refusal(400, "POST", "jobs/2/rerun", {"time_limit": 0})
    assert "`warn_before` works only with `time_limit`" in said
    unlimited = await lab.admin.post("jobs/2/rerun", {"time_limit": 0, "warn_before": 0})
    assert unlimited["time_limit"] is None


async def test_tasks_are_chosen_by_state_and_keep_their_indices_when_only_sql_has_them(
    either_lab, forgetful
):
    lab, admin = either_lab, either_lab.admin
    await admin.submit(array="10-50:10%5", max_failures=4)
    assert "no failed task so far" in await admin.refusal(
        409, "POST", "jobs/1/rerun", {"failed": True}
    )
    await admin.post("jobs/1_50/cancel")
    await admin.end_run(5, ending="stopped")
    await fail(lab, 2)
    await fail(lab, 4)
    await admin.end_run(1)
    await admin.finish(3)

    async def indices(job, **body):
        new = await stored(lab, (await admin.post(f"jobs/{job}/rerun", body))["id"])
        assert new.max_failures == 4
        return new.array.indices(), new.array.limit

    assert await indices(1, failed=True) == ([20, 40], 5)
    assert await indices(1, failed=True, cancelled=True, array_limit=0) == ([20, 40, 50], 0)
    assert await indices("1_10") == ([10], 5)
    assert await indices(1, array="7,8%1") == ([7, 8], 1)
    assert await indices(1) == ([10, 20, 30, 40, 50], 5)
    assert "is succeeded" in await admin.refusal(409, "POST", "jobs/1_10/rerun", {"failed": True})
    await admin.refusal(400, "POST", "jobs/1/rerun", {"failed": True, "array": "1"})


async def test_tasks_with_different_terms_need_one_value(lab):
    await lab.admin.submit(array="0-2", hold=True)
    await lab.admin.post("jobs/1_2/change", {"gpus": 4})
    assert "differ in `gpus`" in await lab.admin.refusal(409, "POST", "jobs/1/rerun", {})
    assert (await lab.admin.post("jobs/1/rerun", {"gpus": 2}))["gpus"] == 2
    assert (await lab.admin.post("jobs/1_2/rerun", {}))["gpus"] == 4


async def test_a_dependency_that_failed_must_be_replaced(lab):
    await lab.admin.submit(name="prepare")
    await lab.admin.submit(name="train", after_ok=["prepare"])
    await fail(lab, 1)
    assert "job 1 to succeed" in await lab.admin.refusal(409, "POST", "jobs/train/rerun", {})
    await lab.admin.post("jobs/prepare/rerun", {})
    job = await lab.admin.post("jobs/train/rerun", {"after_ok": ["prepare"]})
    assert (job["state"], [each["job"] for each in job["after"]]) == ("queued", [3])


async def test_roles_keep_their_commands_and_endpoints(lab):
    roles = {"a": {"gpus": 1, "leader": True}, "b": {"command": ["serve"], "endpoints": ["http"]}}
    await lab.admin.submit(gpus=None, roles=roles, endpoints=["old"])
    await lab.admin.post("jobs/1/rerun", {"endpoints": ["new"]})
    old, new = await stored(lab, 1), await stored(lab, 2)
    assert (new.roles, new.command.roles) == (old.roles, old.command.roles)
    assert [(each.name, each.role) for each in new.command.endpoints] == [
        ("new", ""),
        ("http", "b"),
    ]
    assert "has roles" in await lab.admin.refusal(400, "POST", "jobs/1/rerun", {"gpus": 2})


async def test_an_environment_outlasts_a_weekend_and_is_never_replaced_unasked(lab):
    await lab.admin.submit(environment={"SEED": "7"})
    await fail(lab, 1)
    await expire(lab.backend, lab.backend.follower.now() + 4 * DAY)
    await lab.admin.post("jobs/1/rerun", {})
    await fail(lab, 2)
    await expire(lab.backend, lab.backend.follower.now() + KEPT_FOR + DAY)
    assert "no longer stored" in await lab.admin.refusal(409, "POST", "jobs/1/rerun", {})
    await lab.admin.post("jobs/1/rerun", {"environment": {"SEED": "8"}})
    assert (await lab.admin.get("agent/h-1/jobs/3/launch"))["environment"] == {"SEED": "8"}


async def test_only_the_owner_reruns_and_only_in_a_budget_of_theirs(lab):
    ada = await lab.caller("ada", Role.RESEARCHER, "vision")
    await ada.submit()
    await ada.submit(shell="work")
    launch = await lab.admin.get("agent/h-1/jobs/1/launch")
    run = Caller(lab.session, lab.url, launch["access"][RUN_TOKEN])
    assert "Only its owner" in await lab.admin.refusal(403, "POST", "jobs/1/rerun", {})
    assert "a run's credential" in await run.refusal(403, "POST", "jobs/1/rerun", {})
    assert "tenure shell work" in await ada.refusal(400, "POST", "jobs/2/rerun", {})
    await ada.refusal(403, "POST", "jobs/1/rerun", {"budget": "language/eval"})
    await ada.refusal(400, "POST", "jobs/1/rerun", {"user": "admin"})


async def test_an_exclusive_job_is_rounded_up_again(lab):
    await lab.admin.join("h-2")
    await lab.admin.submit(exclusive=True)
    assert (await lab.admin.post("jobs/1/rerun", {"gpus": 9}))["gpus"] == 16


async def test_a_step_of_0_is_refused(lab):
    await lab.admin.submit()
    for path, body in (("jobs", submission()), ("jobs/1/rerun", {})):
        assert "step of 0" in await lab.admin.refusal(400, "POST", path, body | {"array": "0-3:0"})


def test_a_rerun_takes_no_option_that_it_would_ignore():
    """An option that is not stored needs code of its own in `reruns.py`, as these have."""
    with_code = {"env", *WaitOptions.__optional_keys__}
    assert {name for name in RERUNNABLE if not OPTIONS[name].path} <= with_code


async def test_secrets_are_kept_checked_and_left_out_of_the_environment(keyed_lab):
    admin = keyed_lab.admin
    await admin.submit(environment={"KEY": "a copy", "SEED": "7"})
    assert "no secret KEY" in await admin.refusal(400, "POST", "jobs/1/rerun", {"secrets": ["KEY"]})
    await admin.post("secrets", {"name": "KEY", "value": "the real one"})
    await admin.post("jobs/1/rerun", {"secrets": ["KEY"]})
    await admin.post("jobs/2/rerun", {})
    launch = await admin.get("agent/h-1/jobs/3/launch")
    assert (launch["environment"], launch["access"]["KEY"]) == ({"SEED": "7"}, "the real one")
