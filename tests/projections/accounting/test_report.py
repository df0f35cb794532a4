"""Small histories whose figures can be worked out by hand."""

import pytest

from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.processors.journal import Processor
from tenure.projections.sql.reports import Reporter
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb
from tenure.schemas.hosts import Condition
from tenure.schemas.http.reports import Grouping, Repairs, Spread
from tenure.schemas.jobs import After
from tenure.schemas.needs import Needs
from tenure.schemas.units import HOUR, MINUTE
from tests.support.storage.script import Script, exits, submit


class History(Script):
    def __init__(self, log, database):
        super().__init__(log)
        self._database = database

    async def report(self, since, until, **terms):
        await self.commit()
        await Processor(self.log, self._database).handle([])
        query = ReportQuery(self.time(since), self.time(until), **terms)
        return await Reporter(self._database, query).report({"a": "to learn"})


@pytest.fixture
async def history(open_log, open_database, tmp_path):
    return History(await open_log(), await open_database(tmp_path / "tenure.db"))


def by_name(report, field):
    return {row.name: getattr(row, field) for row in report.rows}


async def test_a_budget_is_owed_its_share_or_what_it_asks(history):
    history.at(0, submit(8, "b"))
    history.at(1, submit(1), submit(3, user="bo"))
    history.at(3, exits(1))
    report = await history.report(0, 4, interval=30 * MINUTE)
    assert by_name(report, "owed_gpu_hours") == {"a": 6, "b": 18}
    assert by_name(report, "delivered_gpu_hours") == {"a": 4, "b": 18}
    assert (report.total.occupancy, report.rows[0].purpose) == (28 / 32, "to learn")
    assert report.total.protection_declared_gpu_hours == 64
    assert report.total.protection_used_gpu_hours == 24
    assert report.waits[1].all == Spread(3, 7200, 7200, 7200, 7200)
    a = report.series.budgets[0]
    assert (a.share, a.owed, a.held) == ([2] * 8, [0] * 2 + [2] * 6, [0] * 6 + [4] * 2)

    users = await history.report(0, 4, budget="a", by=Grouping.USER)
    assert by_name(users, "owed_gpu_hours") == {"bo": 4.5, "ada": 1.5}
    assert (await history.report(0, 4, user="bo")).total.owed_gpu_hours == 4.5


async def test_jobs_that_are_held_or_gated_or_want_no_gpu_ask_for_nothing(history):
    quarter = Needs(gpu_part=250)
    history.at(0, submit(1, needs=quarter), submit(1, hold=True), submit(1, after=(After(1),)))
    history.at(1, submit(0))
    history.at(4, exits(1))
    early = await history.report(0, 4)
    assert (early.total.owed_gpu_hours, early.total.held_gpu_hours) == (1, 1)
    assert (await history.report(0, 5)).waits[1].all == Spread(2, 0, 0, 0, 0)


async def test_a_job_that_has_not_started_waits_longest(history):
    history.at(0, submit(8), submit(8))
    waits = (await history.report(0, 1)).waits[1]
    assert (waits.all, waits.started) == (Spread(2, 0, None, None, None), Spread(1, 0, 0, 0, 0))


async def test_shares_follow_new_weights_and_moves(history):
    history.at(0, submit(8))
    history.at(1.5, e.BudgetChanged(BudgetChange(Verb.SET, "a", 3.0), "admin"))
    history.at(3, e.BudgetChanged(BudgetChange(Verb.MOVE, "a", to="c"), "admin"))
    report = await history.report(0, 4)
    assert by_name(report, "owed_gpu_hours") == {"a": 1.5 * 2 + 1.5 * 4, "c": 4}
    assert by_name(report, "share") == {"a": 0.2812, "c": 0.125}


async def test_a_sick_host_is_out_once_it_is_empty_and_repairs_are_told_apart(history):
    history.at(0, submit(8))
    history.at(1, e.HostChecked("h", Condition.DEGRADED, 0))
    history.at(2, exits(1))
    history.at(2.25, e.RepairEnded("h", 1, Condition.WELL))
    history.at(3, e.HostChecked("h", Condition.DEAD, 1))
    history.at(3.25, e.RepairEnded("h", 2, Condition.DEAD))
    history.at(3.5, e.HostChecked("h", Condition.WELL, 2))
    history.at(3.75, e.UndrainRequested("h", "admin"))
    report = await history.report(0, 4, interval=HOUR)
    assert (report.total.availability, report.total.occupancy) == (0.75, 0.6667)
    assert report.series.availability == [1, 1, 0.75, 0.25]
    assert report.repairs == Repairs(without_person=1, with_person=1, broken=1)
