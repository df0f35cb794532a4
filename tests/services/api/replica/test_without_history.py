"""With no processor, the API still takes jobs, and shows and controls those of the present."""

from tenure.projections.state import transitions
from tenure.services.api.replica import follower
from tenure.services.client.submission import prepare
from tests.support.api import stop, submission


async def test_a_job_whose_earlier_run_only_sql_could_tell_is_listed_and_cancelled(
    lab, patience, monkeypatch
):
    monkeypatch.setattr(follower, "ENDED_RUNS_KEPT", 0)
    await stop(lab.processing)
    await lab.admin.submit()
    await lab.admin.post("hosts/h-1/drain", {})
    await lab.admin.end_run(1, ending="vanished", code=None)
    admin = await lab.admin_of_new_api()  # It has caught up with the journal.
    patience(1)
    assert (await admin.get("jobs/1"))["run"] == 1
    assert [job["id"] for job in await admin.get("jobs")] == [1]
    assert (await admin.post("jobs/1/cancel"))["state"] == "cancelled"


async def test_only_a_key_that_a_person_chose_waits_for_the_forgotten_jobs(
    lab, patience, monkeypatch
):
    monkeypatch.setattr(transitions, "ENDED_JOBS_KEPT", 1)
    await stop(lab.processing)
    for job, key in enumerate(("mine", "other"), 1):
        await lab.admin.submit(key=key)
        await lab.admin.finish(job)
    patience(1)
    assert (await lab.admin.submit(key=prepare(["true"]).key))["id"] == 3
    assert "processor" in await lab.admin.refusal(503, "POST", "jobs", submission(key="mine"))
