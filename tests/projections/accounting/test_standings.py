"""A budget's use and standing over time: when they are sampled, and what a report shows of them."""

from itertools import pairwise

import pytest
from msgspec.structs import replace
from sqlalchemy import select

from tenure.projections.accounting.standings import samples_since_last_step
from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.processors.journal import Processor
from tenure.projections.sql import tables
from tenure.projections.sql.changes import Changes
from tenure.projections.sql.reports import Reporter
from tenure.projections.state.cluster import Cluster
from tenure.projections.state.snapshot_state import cluster_from, snapshot_state_of
from tenure.projections.state.transitions import apply_step
from tenure.schemas import events as e
from tenure.schemas.config.changes import BudgetChange, Verb
from tenure.schemas.config.cluster import Policy
from tenure.schemas.units import DAY, HOUR, SECOND
from tenure.services.api.budgets.views import budget_views
from tests.support.policy.varied_lab import VariedLab
from tests.support.storage.journals import commit_steps
from tests.support.storage.script import CONFIG, Script, exits, submit

MIDNIGHT = 20_000 * DAY


@pytest.fixture
async def script(open_log):
    return Script(await open_log(), zero=MIDNIGHT)


@pytest.fixture(scope="module")
def steps():
    return list(VariedLab(seed=3).steps(400))


async def series_of(script, database, until, interval=HOUR):
    await script.commit()
    await Processor(script.log, database).handle([])
    query = ReportQuery(script.time(0), script.time(until), interval=interval)
    recent = samples_since_last_step(script.cluster, query.until)
    report = await Reporter(database, query).report({"a": "", "b": ""}, recent)
    return {each.name: each for each in report.series.budgets}


def samples_in(cluster, steps):
    changes = Changes(cluster)
    for step in steps:
        changes.fold(step)
    return [sample for samples in changes.standings.values() for sample in samples]


async def test_standing_rises_with_use_and_falls_after_it(script, either_database):
    script.at(0, submit(4))
    script.at(2.5, exits(1))
    series = await series_of(script, either_database, until=5)
    # It held twice its share for 2.5 hours. The last day counts 22-fold, and the present 168-fold.
    after = [22 * 4 * 2.5 / (22 * 2 * hours + 168 * 2) for hours in (3, 4, 5)]
    assert series["a"].standing == pytest.approx([2, 2, *after], abs=1e-4)
    assert series["a"].use == pytest.approx([2, 2, 10 / 6, 10 / 8, 1], abs=1e-4)
    assert series["b"].standing == series["b"].use == [0] * 5


async def test_a_quiet_period_reads_the_same_once_the_next_step_has_come(script, either_database):
    script.at(0.3, submit(3), submit(1, "b"))
    script.at(1.2, exits(1))
    before = await series_of(script, either_database, until=240)
    script.at(300, exits(2))
    assert await series_of(script, either_database, until=240) == before
    a = before["a"].standing
    assert a[0] > a[30] > a[160] > 0 == a[175] and before["b"].standing[-1] == round(1 / 6, 4)


def test_samples_since_the_last_step_may_be_read_after_later_steps():
    script = Script(None)
    script.at(0, submit(4), submit(1, "b"))
    expected = list(samples_since_last_step(script.cluster, script.time(30), "a"))
    unread = samples_since_last_step(script.cluster, script.time(30), "a")
    script.at(31, exits(1))
    script.at(32, e.BudgetChanged(BudgetChange(Verb.MOVE, "a", to="c"), "admin"))
    assert list(unread) == expected
    assert len(expected) > 30 and {each.budget for each in expected} == {"a"}


async def test_a_budget_that_moves_takes_its_standing_to_its_new_name(script, either_database):
    script.at(0, submit(4))
    script.at(2, e.BudgetChanged(BudgetChange(Verb.MOVE, "a", to="c"), "admin"))
    script.at(3, e.BudgetChanged(BudgetChange(Verb.SET, "b", 0.0), "admin"))
    series = await series_of(script, either_database, until=4)
    assert series["a"].standing == [2, 2, None, None]
    assert series["b"].standing == [0, 0, 0, None]
    assert series["c"].standing[:2] == [None, None] and 0.5 < series["c"].standing[3] < 2


async def test_a_budget_has_no_standing_while_every_host_is_out(script, either_database):
    script.at(0, submit(4))
    script.at(1.5, e.HostSilent("h"))
    assert (await series_of(script, either_database, until=3))["a"].standing == [2, None, None]


async def test_nothing_is_written_within_a_minute_nor_for_an_idle_budget(script, either_database):
    async def stored():
        await script.commit()
        await Processor(script.log, either_database).handle([])
        query = select(tables.standings.c.budget, tables.standings.c.time)
        return sorted(await either_database.read(query.where(tables.standings.c.time > MIDNIGHT)))

    for second in range(1, 8):
        script.at(0.5 + second / 3600, submit(1))
        assert await stored() == []
    script.at(2.5, submit(1))
    times = script.time(0.5) + 7 * SECOND, script.time(1), script.time(2)
    assert await stored() == [("a", time) for time in times]


@pytest.mark.parametrize("window", [SECOND, HOUR, 7 * DAY])
def test_ten_quiet_years_cost_about_a_window_of_samples(window):
    script = Script(None, replace(CONFIG, policy=Policy(window=window)))
    script.at(0, submit(4))
    script.at(10 * 365 * 24, submit(1))
    samples = samples_in(Cluster(), script.steps)
    last = max(samples, key=lambda sample: sample.time)
    assert len(samples) < 180 and last.standing == pytest.approx(2)


def test_a_start_from_any_snapshot_takes_the_same_samples(steps):
    cluster, resumed = Cluster(), []
    for first in range(0, len(steps), 7):
        cluster = cluster_from(snapshot_state_of(cluster))
        resumed += samples_in(cluster, steps[first : first + 7])
    assert resumed == samples_in(Cluster(), steps) != []


async def test_each_hour_shows_what_the_api_said_then_in_each_pool_and_in_all(
    steps, open_log, either_database
):
    await commit_steps(log := await open_log(), steps)
    await Processor(log, either_database).handle([])
    cluster, said = Cluster(), {}
    for step, following in pairwise(steps):
        apply_step(cluster, step)
        pools = [None, *(pool.name for pool in cluster.pools_for(gpus=1))]
        for hour in range(step.time + -step.time % HOUR, following.time, HOUR):
            for pool in pools:
                views = budget_views(cluster, hour, pool)
                said |= {(pool, v.name, hour): v.standing for v in views if v.unit == "gpu"}

    shown, since = {}, steps[0].time - steps[0].time % HOUR
    for pool in {pool for pool, _, _ in said}:
        query = ReportQuery(since, steps[-1].time, pool, interval=HOUR)
        for budget in (await Reporter(either_database, query).report({})).series.budgets:
            hours = range(since + HOUR, steps[-1].time, HOUR)
            keys = ((pool, budget.name, hour) for hour in hours)
            # A report has no standing for an hour in which nothing was due.
            hourly = zip(keys, budget.standing, budget.share, strict=False)
            shown.update((key, standing) for key, standing, share in hourly if share)
    used = {key: standing for key, standing in said.items() if standing and key in shown}
    assert len({pool for pool, _, _ in used}) > 2 and len(used) > 100
    assert {key: shown[key] for key in used} == pytest.approx(used, abs=1e-4)
