"""After an upgrade SQL is empty for a while. The API says so, and gives no wrong answer."""

import base64

import pytest
from sqlalchemy import delete, update

from tenure.projections.processors.journal import Processor
from tenure.projections.sql import tables
from tenure.projections.sql.changes import clear_projections
from tenure.projections.sql.position import read_position
from tenure.schemas.units import HOUR
from tests.support.api import stop, submission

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
        upload = {"run": 1, "host": "h-1", "offset": 0, "data": base64.b64encode(b"hi").decode()}
        await lab.admin.post(f"agent/h-1/jobs/{job}/output", upload)
        await lab.admin.finish(job)
    await lab.admin.submit()
    await lab.admin.post("hosts/h-1/drain", {})
    await lab.admin.end_run(4, ending="vanished", code=None)
    await lab.admin.post("hosts/h-1/undrain", {})
    await lab.backend.lookup.history()
    later = lab.backend.follower.now() + HOUR
    monkeypatch.setattr(lab.backend.follower, "now", lambda: later)
    return lab


async def empty_as_the_migration_does(lab):
    await stop(lab.processing)
    position = await read_position(lab.database)
    async with lab.database.write("projections") as transaction:
        await clear_projections(transaction, position.origin)
        await transaction.execute(update(tables.position).values(cleared_at=position.step))


async def test_the_past_is_unavailable_and_then_as_it_was(lab, patience):
    before = [await lab.admin.get(path) for path in ABOUT_THE_PAST]
    await empty_as_the_migration_does(lab)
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


async def test_output_that_an_earlier_release_stored_can_be_deleted_meanwhile(lab):
    await empty_as_the_migration_does(lab)
    async with lab.database.write("output sizes") as transaction:
        await transaction.execute(delete(tables.output_sizes))
    await lab.admin.ok("DELETE", "jobs/3/output")
    assert not await lab.database.read(tables.output.select().where(tables.output.c.job == 3))
