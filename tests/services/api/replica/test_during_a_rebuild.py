"""An upgrade or a rebuild empties SQL for a while. The API says so, and gives no wrong answer."""

import base64
from unittest.mock import AsyncMock

import pytest
from sqlalchemy import delete

from tenure.projections.processors.journal import Processor, rebuild
from tenure.projections.sql import tables
from tenure.projections.sql.history import History
from tenure.schemas.units import HOUR
from tests.support.api import stop, submission

UPLOAD = {"run": 1, "host": "h-1", "offset": 0, "data": base64.b64encode(b"hi").decode()}
# Job 1 is in SQL alone. Job 3 is in the fold, but its run is not.
ABOUT_THE_PAST = (
    *("jobs/1", "jobs/3", "jobs/1/output", "jobs?all=true", "output"),
    *("decisions", "budgets/history", "report?until=9", "usage?user=admin"),
)


@pytest.fixture
async def lab(either_lab, forgetful, monkeypatch):
    """Jobs 1 to 3 ended an hour ago, and job 4 waits, after a run that has ended."""
    lab = either_lab
    for job in (1, 2, 3):
        await lab.admin.submit(key=f"key-{job}")
        await lab.admin.post(f"agent/h-1/jobs/{job}/output", UPLOAD)
        await lab.admin.finish(job)
    await lab.admin.submit()
    await lab.admin.post("hosts/h-1/drain", {})
    await lab.admin.end_run(4, ending="vanished", code=None)
    await lab.admin.post("hosts/h-1/undrain", {})
    await lab.backend.lookup.history()
    later = lab.backend.follower.now() + HOUR
    monkeypatch.setattr(lab.backend.follower, "now", lambda: later)
    return lab


async def begin_a_rebuild(lab):
    """It empties the tables, and stops there."""
    await stop(lab.processing)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Processor, "handle_once", AsyncMock())
        await rebuild(lab.log, lab.database)


async def test_the_past_is_unavailable_and_then_as_it_was(lab, patience):
    before = [await lab.admin.get(path) for path in ABOUT_THE_PAST]
    await begin_a_rebuild(lab)
    patience(1)
    for path in ABOUT_THE_PAST:
        await lab.admin.refusal(503, "GET", path)
    await lab.admin.refusal(503, "POST", "jobs", submission(key="key-1"))
    await lab.admin.refusal(404, "GET", "jobs/99")
    assert [job["id"] for job in await lab.admin.get("jobs")] == [4]

    patience()
    await Processor(lab.log, lab.database).handle([])
    assert [await lab.admin.get(path) for path in ABOUT_THE_PAST] == before


async def test_a_job_whose_row_goes_between_the_wait_and_the_query_still_exists(lab):
    async with lab.database.write("projections") as transaction:
        await transaction.execute(delete(tables.jobs))
    assert "rebuild" in await lab.admin.refusal(503, "GET", "jobs/1")


@pytest.mark.parametrize("query", ["ended_jobs_with_keys", "ended_runs"])
async def test_a_rebuild_between_the_wait_and_the_query_repeats_no_job_and_drops_no_output(
    lab, monkeypatch, query
):
    original = getattr(History, query)

    async def after_emptying(*arguments, **keywords):
        await begin_a_rebuild(lab)
        return await original(*arguments, **keywords)

    monkeypatch.setattr(History, query, after_emptying)
    path, body = {
        "ended_jobs_with_keys": ("jobs", submission(key="key-1")),
        "ended_runs": ("agent/h-1/jobs/3/output", UPLOAD),
    }[query]
    await lab.admin.refusal(503, "POST", path, body)


async def test_output_that_an_earlier_release_stored_can_be_deleted_meanwhile(lab):
    await begin_a_rebuild(lab)
    async with lab.database.write("output sizes") as transaction:
        await transaction.execute(delete(tables.output_sizes))
    await lab.admin.ok("DELETE", "jobs/3/output")
    assert not await lab.database.read(tables.output.select().where(tables.output.c.job == 3))
