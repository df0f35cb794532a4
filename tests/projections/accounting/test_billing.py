"""Each month's bill of a lab with every feature, beside a sum that is worked out from its runs.

The sum uses nothing of the accounting or the fold: only decisions, and exact fractions.
"""

from collections import Counter, defaultdict
from datetime import datetime
from fractions import Fraction
from itertools import pairwise, permutations
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from tenure.projections.accounting.usage_ledger import ReportQuery
from tenure.projections.processors.journal import Processor, rebuild
from tenure.projections.sql.reports import Reporter
from tenure.schemas import decisions as d
from tenure.schemas.config.changes import Verb
from tenure.schemas.events import ConfigChanged
from tenure.schemas.http.reports import Grouping
from tenure.schemas.units import HOUR, MINUTE, NEVER, SECOND
from tests.support.policy.mixed_lab import MixedLab
from tests.support.storage.journals import commit_steps

FIGURES = ("held_gpu_hours", "held_cpu_hours", "gpu_cost", "cpu_cost", "unallocated_cost", "cost")
ZONE = ZoneInfo("Australia/Adelaide")  # Its midnights are on no hour of UTC, and its clocks change.
MONTHS = list(
    pairwise(round(datetime(2027, n, 1, tzinfo=ZONE).timestamp()) * SECOND for n in range(1, 7))
)


class PricedLab(MixedLab):
    def _configure(self):
        return self._with_new_prices(super()._configure().config)

    def _with_new_prices(self, config):
        pick = self.random.choice
        pools = tuple(
            replace(pool, gpu_hour_price=pick((0, 1.99, 4.5)), cpu_hour_price=pick((0, 0.03, 0.11)))
            for pool in config.pools
        )
        return ConfigChanged(replace(config, pools=pools), "admin")

    def _random_events(self):
        events = super()._random_events()
        if self.random.random() < 0.05:
            events.append(self._with_new_prices(self.cluster.config_state.lasting))
        return events


class Runs:
    """Each run with who paid for it, in pieces where its budget moved, and each pool's prices."""

    def __init__(self, steps):
        self.pieces, self.prices, self.moved = [], [], 0
        self._pools, self._terms, self._open = {}, {}, {}
        for step in steps:
            for decision in step.decisions():
                self._read(decision, step.time)
        for job in list(self._open):
            self._close(job, NEVER)

    def _read(self, decision, now):
        match decision:
            case d.AddHost(spec):
                self._pools[spec.name] = spec.pool
            case d.Configure(config):
                self.prices.append((now, config))
            case d.Admit() | d.Amend():
                terms = decision if isinstance(decision, d.Admit) else decision.terms
                for job in d.jobs_of(decision):
                    self._terms[job] = {"user": terms.request.user, "budget": terms.budget}
            case d.Place(job, _, members):
                self._open[job] = now, self._pools[members[0].host], decision
            case d.EndRun(job):
                self._close(job, now)
            case d.ChangeBudget(change) if change.verb is Verb.MOVE:
                for job, terms in self._terms.items():
                    if f"{terms['budget']}/".startswith(f"{change.budget}/"):
                        if job in self._open:
                            self._open[job] = now, *self._close(job, now)
                            self.moved += 1
                        terms["budget"] = change.to + terms["budget"].removeprefix(change.budget)

    def _close(self, job, end):
        start, pool, place = self._open.pop(job)
        self.pieces.append((start, end, self._terms[job] | {"pool": pool}, place))
        return pool, place

    def bill(self, since, until, groupings):
        rows = defaultdict(Counter)
        ends = [time for time, _ in self.prices[1:]] + [NEVER]
        for start, end, owner, place in self.pieces:
            gpus = sum(Fraction(len(m.gpus) * m.gpu_part, 1000) for m in place.members)
            cpus = sum(len(m.cpus) for m in place.members)
            for (first, config), last in zip(self.prices, ends, strict=True):
                hours = Fraction(min(end, last, until) - max(start, first, since), HOUR)
                if hours > 0:
                    pool = config.pool(owner["pool"])
                    of_gpus = gpus * hours * Fraction(pool.gpu_hour_price)
                    of_cpus = cpus * hours * Fraction(pool.cpu_hour_price)
                    unallocated = 0 if place.min_runtime else of_gpus + of_cpus
                    amounts = gpus * hours, cpus * hours, of_gpus, of_cpus, unallocated
                    row = rows[tuple(owner[by] for by in groupings)]
                    row.update(dict(zip(FIGURES, (*amounts, of_gpus + of_cpus), strict=True)))
        return rows


@pytest.fixture(scope="module")
def steps():
    return list(PricedLab(seed=1).steps(450))


def figures_of(row):
    return {name: getattr(row, name) for name in FIGURES}


def about(amounts):
    return pytest.approx({name: float(amounts[name]) for name in FIGURES}, abs=1e-4)


def test_the_lab_has_what_a_bill_can_get_wrong(steps):
    runs = Runs(steps)
    members = [place.members for *_, place in runs.pieces]
    assert any(m.gpu_part < 1000 for each in members for m in each)
    assert any(not any(m.gpus for m in each) for each in members)
    assert any(any(m.gpus for m in each) and any(m.cpus for m in each) for each in members)
    assert any(len(each) > 1 for each in members)
    assert any(start < first < end for start, end, *_ in runs.pieces for first, _ in MONTHS)
    assert runs.moved and len(runs.prices) > 10
    assert {owner["pool"] for _, _, owner, _ in runs.pieces} == {"default", "other"}
    assert all(runs.bill(0, steps[-1].time, ())[()][name] for name in FIGURES)


async def test_each_month_agrees_with_the_runs(steps, open_log, either_database):
    await commit_steps(log := await open_log(), steps)
    await Processor(log, either_database).handle([])
    runs, pairs = Runs(steps), list(permutations(Grouping, 2))

    async def report(since, until, **terms):
        return await Reporter(either_database, ReportQuery(since, until, **terms)).report({})

    hours = [(steps[at].time + 1, steps[at].time + 5 * HOUR + 7) for at in (100, 300)]
    for number, period in enumerate((*MONTHS, *hours)):
        by, then_by = pairs[number % len(pairs)]
        found = await report(
            *period, by=by, then_by=then_by, interval=HOUR if number else 5 * MINUTE
        )
        rows = {(getattr(row, by), getattr(row, then_by)): figures_of(row) for row in found.rows}
        expected = runs.bill(*period, (by, then_by))
        assert expected.keys() <= rows.keys()
        assert rows == {names: about(expected[names]) for names in rows}
        assert figures_of(found.total) == about(runs.bill(*period, ())[()])

    period = MONTHS[1]
    for by in (Grouping.USER, Grouping.POOL):
        expected = runs.bill(*period, (by,))
        for row in (await report(*period, by=by)).rows:
            assert figures_of(row) == about(expected[row.name,])
            assert figures_of((await report(*period, **{by: row.name})).total) == figures_of(row)
    whole, leaves = await report(*period), runs.bill(*period, ("budget",))
    for row in whole.rows:
        within = [each for (name,), each in leaves.items() if f"{name}/".startswith(f"{row.name}/")]
        assert figures_of(row) == about(sum(within, Counter()))
    await rebuild(log, either_database)
    assert await report(*period) == whole and whole.total.cost > 0
