"""The warning of a live cluster. Tests move the API's clock, so that days pass at once."""

import pytest

from tenure.projections.processors.journal import Processor
from tenure.projections.sql.changes import clear_projections
from tenure.schemas.units import DAY, HOUR
from tenure.services.api.monitoring.starvation import FRESH_FOR
from tests.support.api import stop


@pytest.fixture
def wait(monkeypatch):
    async def move(lab, span):
        await lab.backend.lookup.history()
        now = lab.backend.follower.now() + span
        monkeypatch.setattr(lab.backend.follower, "now", lambda: now)

    return move


async def leave_wide_jobs_waiting(lab):
    """Eight narrow jobs come and go. The ninth keeps eight wide ones, 10 to 17, off the host."""
    for job in range(1, 10):
        await lab.admin.submit(budget="vision", min_runtime=8 * 3600)
        if job < 9:
            await lab.admin.finish(job)
    for _ in range(8):
        await lab.admin.submit(budget="language/pretrain", gpus=8)


async def test_a_class_is_starved_once_it_is_overdue(either_lab, wait):
    await leave_wide_jobs_waiting(either_lab)
    await wait(either_lab, 16 * HOUR)
    assert await either_lab.admin.get("starvation") == []

    await wait(either_lab, 8 * HOUR)
    width, budget = await either_lab.admin.get("starvation")
    assert (width["name"], width["jobs"], width["overdue"], width["balance"]) == ("5-8", 8, 8, 0)
    assert "8 of 8 jobs of width 5-8 were left waiting, for up to 1d" in width["sentence"]
    assert (budget["by"], budget["name"]) == ("budget", "language/pretrain")


async def test_an_answer_is_kept_for_a_while_and_ends_with_the_waiting(lab, wait):
    await leave_wide_jobs_waiting(lab)
    await wait(lab, DAY)
    assert (before := await lab.admin.get("starvation"))
    for job in range(10, 18):
        await lab.admin.post(f"jobs/{job}/cancel")
    assert await lab.admin.get("starvation") == before
    await wait(lab, FRESH_FOR)
    assert await lab.admin.get("starvation") == []


async def test_unallocated_jobs_may_wait(lab, wait):
    for _ in range(8):
        await lab.admin.submit(budget="vision")
    for _ in range(8):
        await lab.admin.submit(budget="vision", gpus=8, min_runtime=0)
    await wait(lab, DAY)
    assert await lab.admin.get("starvation") == []


async def test_no_class_is_judged_while_sql_lacks_the_jobs_that_were_served(lab, wait):
    await leave_wide_jobs_waiting(lab)
    await wait(lab, DAY)
    await stop(lab.processing)
    async with lab.database.write("projections") as transaction:
        await clear_projections(transaction, "", 0)
    assert await lab.admin.get("starvation") == []
    await Processor(lab.log, lab.database).handle([])
    assert len(await lab.admin.get("starvation")) == 2
